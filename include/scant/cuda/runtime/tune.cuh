// The search behind MatmulOptions::tune: it times the plans of all back ends that take a call, and keeps the fastest.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <vector>

#include "scant/cuda/runtime/stopwatch.cuh"
#include "scant/ops/matmul/plan.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// Fills in the trials' times, and returns the winner's index. time(i) runs candidate i once. Each round keeps a third
// of the rivals of the default, which is candidate 0, and the last rival wins only by more than the noise.
template <class Time>
Result<std::size_t> race(std::vector<MatmulTrial>& trials, const Time& time) {
  constexpr double min_gain = 1.03;
  std::vector<std::size_t> left(trials.size());
  std::iota(left.begin(), left.end(), 0);
  for (const std::size_t i : left) SCANT_DETAIL_TRY(time(i).status());  // CUDA loads a kernel when it first runs
  for (;; left.resize(1 + (left.size() + 1) / 3)) {
    const bool is_final = left.size() <= 2;
    const std::size_t runs = is_final ? 11 : 3;
    std::vector<std::vector<double>> times(trials.size());
    for (std::size_t run = 0; run < runs; ++run) {
      for (const std::size_t i : left) {  // in turns, since the card's clock drifts
        const Result<double> took = time(i);
        if (!took.ok()) return took.status();
        times[i].insert(std::upper_bound(times[i].begin(), times[i].end(), *took), *took);
      }
    }
    for (const std::size_t i : left) trials[i].microseconds = times[i][runs / 2];
    if (is_final) return trials[left.back()].microseconds * min_gain < trials[0].microseconds ? left.back() : 0;
    std::stable_sort(left.begin() + 1, left.end(),
                     [&](std::size_t a, std::size_t b) { return trials[a].microseconds < trials[b].microseconds; });
  }
}

// The resolver's own choice, and then every other plan that the name allows and the workspace holds.
inline Result<std::vector<Plan>> candidate_plans(const char* op, const Context& ctx, const MatmulProblem& p) {
  std::vector<Plan> plans(1);
  SCANT_DETAIL_TRY(prepare(ctx, matmul_request(op, p), plans[0]));
  for (const Backend& backend : detail::state_of(ctx)) {
    if (backend.family != Ops::matmul || (is_forced(p.forced) && !backend.answers_to(p.forced))) continue;
    MatmulProblem exact = p;
    exact.forced = backend.full_name();  // or it could decline for a speed that it only expects
    exact.for_fewer_rows = false;
    Plan plan{};
    if (!prepare_on(detail::state_of(ctx), backend, matmul_request(op, exact), plan, nullptr)) continue;
    if (&backend != plans[0].backend) plans.push_back(plan);
    plan.kernels<MatmulKernels>().add_alternatives(detail::state_of(ctx), exact, plan, plans);
  }
  const auto too_large = [&](const Plan& plan) { return plan.scratch_bytes > p.max_scratch_bytes; };
  plans.erase(std::remove_if(plans.begin() + 1, plans.end(), too_large), plans.end());
  return plans;
}

// The candidates write to a y and a workspace of their own. That y has the strides and the alignment of the caller's.
template <int Lazy = 0>
Status tune(const char* op, const Context& ctx, const MatmulProblem& p, Plan& best, std::vector<MatmulTrial>& trials) {
  return on_device(op, detail::state_of(ctx), [&](const Queue& queue) -> Status {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    SCANT_DETAIL_TRY(checked(op, "cudaStreamIsCapturing", queue.gpu->runtime.is_capturing(queue.stream, &capture)));
    if (capture != cudaStreamCaptureStatusNone)
      return refuse(op,
                    "tune is set and the stream is being captured, but tuning waits for it; plan before the capture");
    const Result<std::vector<Plan>> plans = candidate_plans(op, ctx, p);
    if (!plans.ok()) return plans.status();
    int64_t scratch_bytes = 0;
    for (const Plan& plan : *plans) {
      scratch_bytes = max(scratch_bytes, round_up(plan.scratch_bytes, device_alignment));
      trials.push_back({plan.backend->full_name(), describe(ctx, p, plan)});
    }
    const int64_t down = (p.y.rows - 1) * p.y.row_step;
    const int64_t across = (p.y.cols - 1) * p.y.col_step;
    const int64_t y_at = scratch_bytes + round_up(-min(down, 0) - min(across, 0), device_alignment) +
                         static_cast<int64_t>(reinterpret_cast<uintptr_t>(p.y.data) % device_alignment);
    Stopwatch<Lazy> stopwatch(op, queue);
    const Result<uint8_t*> memory = stopwatch.open(y_at + max(down, 0) + max(across, 0) + size_of(p.y.format.element));
    if (!memory.ok()) return memory.status();
    MatmulProblem timed = p;
    timed.y.data = *memory + y_at;
    const Result<std::size_t> winner = race(trials, [&](std::size_t i) {
      const Plan& plan = (*plans)[i];
      return stopwatch.microseconds_of(
          [&] { return plan.kernels<MatmulKernels>().run(detail::state_of(ctx), timed, plan, *memory); });
    });
    if (!winner.ok()) return winner.status();
    trials[*winner].chosen = true;
    best = (*plans)[*winner];
    return {};
  });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
