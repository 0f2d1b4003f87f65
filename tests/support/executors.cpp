#include "support/executors.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "scant/thread_pool.hpp"

namespace scant::test {

Executor ReverseExecutor::executor() {
  const auto run = [](void* self, int n, void (*task)(void* arg, int i), void* arg) {
    auto& owner = *static_cast<ReverseExecutor*>(self);
    EXPECT_LE(n, owner.workers_);
    owner.widest_job_ = std::max(owner.widest_job_, n);
    for (int i = n - 1; i >= 0; --i) task(arg, i);
  };
  return {this, workers_, run};
}

void run_tasks(const Executor& executor, int n, std::function<void(int)> body) {
  const auto task = [](void* arg, int i) { (*static_cast<std::function<void(int)>*>(arg))(i); };
  executor.run(executor.self, n, task, &body);
}

void for_each_executor(const std::function<void(const Executor&)>& use) {
  for (const int threads : {2, 3, 7}) {
    SCOPED_TRACE(testing::Message() << "a pool of " << threads);
    ThreadPool pool(threads);
    use(pool.executor());
  }
  SCOPED_TRACE("tasks in reverse");
  ReverseExecutor reverse(5);
  use(reverse.executor());
}

}  // namespace scant::test
