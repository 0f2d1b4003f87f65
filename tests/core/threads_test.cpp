// The executors that come with the library, and the loop that kernels run on them.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <thread>
#include <vector>

#include "scant/openmp.hpp"
#include "scant/thread_pool.hpp"
#include "support/executors.hpp"

namespace scant::test {
namespace {

// The counts are plain ints, so a run() that returned early would be a race for ThreadSanitizer to find.
bool runs_each_task_once(const Executor& executor, int n) {
  std::vector<int> runs(static_cast<std::size_t>(n));
  run_tasks(executor, n, [&](int i) { ++runs.at(static_cast<std::size_t>(i)); });
  return std::count(runs.begin(), runs.end(), 1) == n;
}

// Each task waits for all the others, so this holds only if each has a thread. The deadline turns a hang into a
// failure.
bool all_workers_meet(const Executor& executor) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::atomic<int> missing{executor.workers};
  std::atomic<bool> met{true};
  run_tasks(executor, executor.workers, [&](int /*task*/) {
    --missing;
    while (missing != 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (missing != 0) met = false;
  });
  return met;
}

// Far longer than workers spin.
void let_workers_sleep() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

TEST(ThreadPool, HasTheThreadsAskedFor) {
  EXPECT_EQ(ThreadPool(3).executor().workers, 3);
  EXPECT_GE(ThreadPool().threads(), 1);
  EXPECT_EQ(ThreadPool(-1).threads(), ThreadPool().threads());
}

TEST(ThreadPool, OfOneRunsOnItsCaller) {
  ThreadPool pool(1);
  std::thread::id id;
  run_tasks(pool.executor(), 1, [&](int /*task*/) { id = std::this_thread::get_id(); });
  EXPECT_EQ(id, std::this_thread::get_id());
}

TEST(ThreadPool, RunsEachTaskOnceJobAfterJob) {
  ThreadPool pool(4);
  for (int job = 0; job < 5000; ++job) ASSERT_TRUE(runs_each_task_once(pool.executor(), job % 5)) << job;
}

TEST(ThreadPool, WorksWithMoreThreadsThanCores) {
  ThreadPool pool(ThreadPool().threads() + 14);
  EXPECT_TRUE(all_workers_meet(pool.executor()));
  for (int job = 0; job < 200; ++job) ASSERT_TRUE(runs_each_task_once(pool.executor(), pool.threads()));
}

TEST(ThreadPool, WakesSleepingWorkers) {
  ThreadPool pool(3);
  for (int round = 0; round < 3; ++round) {
    let_workers_sleep();
    ASSERT_TRUE(all_workers_meet(pool.executor()));
  }
  let_workers_sleep();  // the destructor must wake them too
}

TEST(ThreadPool, RunsAJobFromInsideATask) {
  ThreadPool pool(3);
  std::atomic<int> finished{0};
  run_tasks(pool.executor(), 3, [&](int /*task*/) { finished += runs_each_task_once(pool.executor(), 3) ? 1 : 0; });
  EXPECT_EQ(finished, 3);
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  ThreadPool pool(3);
  std::atomic<int> finished{0};
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int job = 0; job < 1000; ++job) finished += runs_each_task_once(pool.executor(), 3) ? 1 : 0;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(finished, 4000);
}

TEST(OpenMp, RunsEachTaskOnceEvenInsideAParallelRegion) {
#ifdef _OPENMP
  const Executor executor = openmp_executor(3);
  EXPECT_EQ(executor.workers, 3);
  EXPECT_EQ(openmp_executor().workers, omp_get_max_threads());
  std::atomic<int> finished{0};
  run_tasks(executor, 3, [&](int /*task*/) { finished += runs_each_task_once(executor, 3) ? 1 : 0; });
  EXPECT_EQ(finished, 3);
#else
  GTEST_SKIP() << "built without OpenMP";
#endif
}

TEST(ForEachItem, GivesEachItemToOneWorkerWithinTheLimit) {
  struct Job {
    std::atomic<int>* visits;
    int workers;
  };
  const auto body = [](const void* arg, int64_t item, int worker) {
    const auto& job = *static_cast<const Job*>(arg);
    job.visits[item] += worker >= 0 && worker < job.workers ? 1 : 100;
  };
  for_each_executor([&](const Executor& executor) {
    for (const int workers : {1, 2, 100}) {
      for (const int items : {0, 1, 2, 1000}) {
        std::vector<std::atomic<int>> visits(static_cast<std::size_t>(items));
        const Job job{visits.data(), std::min(workers, executor.workers)};
        detail::for_each_item(executor, workers, items, body, &job);
        EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), items) << workers << " workers";
      }
    }
  });
}

}  // namespace
}  // namespace scant::test
