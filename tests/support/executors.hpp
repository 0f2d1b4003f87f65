// Executors that an engine might lend.
#pragma once

#include <functional>

#include "scant/core/executor.hpp"

namespace scant::test {

// Runs the tasks on the calling thread, last first. It fails the test if it is given more tasks than it has workers.
class ReverseExecutor {
 public:
  explicit ReverseExecutor(int workers) : workers_(workers) {}

  Executor executor();
  // The most tasks that one job had.
  int widest_job() const { return widest_job_; }

 private:
  int workers_;
  int widest_job_ = 0;
};

// Calls body(i) for each i in [0, n), as tasks of the executor.
void run_tasks(const Executor& executor, int n, std::function<void(int)> body);

// Calls use() with pools of 2, 3 and 7 threads, and with a ReverseExecutor.
void for_each_executor(const std::function<void(const Executor&)>& use);

}  // namespace scant::test
