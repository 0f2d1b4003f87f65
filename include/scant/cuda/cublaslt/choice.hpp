// Picks cuBLASLt's algorithms for a route, and sizes the workspace.
#pragma once

#include <optional>
#include <vector>

#include "scant/cuda/cublaslt/descriptors.hpp"

namespace scant::detail::gpu {

// The best algorithm for 4096 rows is a poor one for 4, so a plan also holds one for each of these.
inline constexpr int64_t lt_row_classes[] = {1024, 256, 64, 16};

struct LtChoice {
  struct Algorithm {
    int64_t rows;
    cublasLtMatmulAlgo_t algorithm;
  };

  // The algorithm for the fewest rows that still cover m.
  const Algorithm& for_rows(int64_t m) const {
    int i = count - 1;
    while (i > 0 && algorithms[i].rows < m) --i;
    return algorithms[i];
  }

  int sm;
  int count;
  int rank;       // of the algorithm in the heuristic's list; not 0 only after tuning
  LtRoute route;  // of the call at hand
  int64_t staging_bytes;
  int64_t workspace_bytes;
  Algorithm algorithms[1 + std::size(lt_row_classes)];  // by falling rows
};

static_assert(sizeof(LtChoice) <= sizeof(Plan::notes));

// The size of workspace that NVIDIA advises.
inline int64_t lt_advised_workspace(const Card& card) { return int64_t{card.sm >= 90 ? 32 : 4} << 20; }

// What cuBLASLt may use beside the staged operands. If those do not fit either, the call is refused for its workspace.
inline int64_t lt_workspace_limit(const Card& card, int64_t room, int64_t staging_bytes) {
  const int64_t advised = lt_advised_workspace(card);
  return room < staging_bytes ? advised : min(room - staging_bytes, advised) / device_alignment * device_alignment;
}

inline LtDescriptors heuristic_descriptors(const GpuState& gpu, const MatmulProblem& p, const LtRoute& route) {
  // The heuristic looks at these addresses but not behind them. This one is aligned to 16 and no more.
  const void* anywhere = gpu.error_words + 2;
  return {gpu.lt, p, route, {anywhere, anywhere, anywhere}};
}

inline cublasStatus_t add_algorithm(const GpuState& gpu, const MatmulProblem& p, const LtRoute& route, int64_t limit,
                                    LtChoice& choice) {
  cublasLtMatmulHeuristicResult_t found{};
  const cublasStatus_t status = heuristic_descriptors(gpu, p, route).find_algorithm(gpu.handle, limit, found);
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  choice.algorithms[choice.count++] = {route.m, found.algo};
  choice.workspace_bytes =
      max(choice.workspace_bytes, round_up(static_cast<int64_t>(found.workspaceSize), device_alignment));
  return status;
}

// The device must be current. The choice stays within p.max_scratch_bytes if some algorithm does.
inline std::optional<LtChoice> choose_lt(const GpuState& gpu, const MatmulProblem& p, Text* why) {
  const int64_t advised = lt_advised_workspace(gpu.card);
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  for (const bool may_fuse : {true, false}) {
    std::optional<LtRoute> route = route_to_cublaslt(p, gpu.card, may_fuse, why);
    if (!route || !is_worth_it(p, *route, why)) return std::nullopt;
    LtChoice choice{gpu.card.sm, 0, 0, *route, 0, 0, {}};
    choice.staging_bytes = place_lt(p, p.for_fewer_rows ? with_room_for_fewer_rows(p, *route) : *route, nullptr).bytes;
    int64_t limit = lt_workspace_limit(gpu.card, p.max_scratch_bytes, choice.staging_bytes);
    status = add_algorithm(gpu, p, *route, limit, choice);
    if (status != CUBLAS_STATUS_SUCCESS && limit < advised)
      status = add_algorithm(gpu, p, *route, limit = advised, choice);
    if (status == CUBLAS_STATUS_SUCCESS) {
      for (const int64_t rows : lt_row_classes) {
        if (!p.for_fewer_rows || rows >= route->m) continue;
        route->m = rows;
        add_algorithm(gpu, p, *route, limit,
                      choice);  // if the heuristic finds none, the algorithm for more rows serves
      }
      return choice;
    }
    if (!route->fuse_bias) break;
  }
  return decline(why, "has no algorithm for this call: its heuristic gave ", gpu.lt.status_name(status));
}

// The heuristic's runners-up to a choice for one number of rows. The device must be current.
inline std::vector<LtChoice> lt_alternatives(const GpuState& gpu, const MatmulProblem& p, const LtChoice& first) {
  cublasLtMatmulHeuristicResult_t found[8] = {};
  auto count = static_cast<int>(std::size(found));
  const int64_t limit = lt_workspace_limit(gpu.card, p.max_scratch_bytes, first.staging_bytes);
  std::vector<LtChoice> choices;
  if (heuristic_descriptors(gpu, p, first.route).find_algorithms(gpu.handle, limit, found, count) !=
      CUBLAS_STATUS_SUCCESS)
    return choices;
  for (int rank = 1; rank < count; ++rank) {
    if (found[rank].state != CUBLAS_STATUS_SUCCESS) continue;
    LtChoice& choice = choices.emplace_back(first);
    choice.rank = rank;
    choice.algorithms[0].algorithm = found[rank].algo;
    choice.workspace_bytes = round_up(static_cast<int64_t>(found[rank].workspaceSize), device_alignment);
  }
  return choices;
}

}  // namespace scant::detail::gpu
