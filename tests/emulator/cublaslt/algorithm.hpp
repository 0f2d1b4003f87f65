// What the heuristic hands out: a record of the problem that it was asked about.
#pragma once

#include <array>
#include <cstdint>

#include "emulator/cublaslt/problem.hpp"
#include "fixture/fixture.hpp"

namespace scant::test::cublaslt {

class Algorithm {
 public:
  // For a problem that check_problem() accepts. All but the accessors throw a Refusal.
  static Algorithm pick(const Problem& p, const Preference& preference, const Emulation& emulation);
  static Algorithm unpack(const cublasLtMatmulAlgo_t& packed);
  void check_fits(const Problem& p, const Buffers& buffers, const Emulation& emulation) const;

  cublasLtMatmulAlgo_t pack() const;
  uint64_t workspace_bytes() const { return workspace_bytes_; }
  // Its place in the heuristic's list.
  uint8_t rank() const { return rank_; }
  void demote() { ++rank_; }

 private:
  uint64_t signature_;
  uint64_t workspace_bytes_;
  std::array<int32_t, 3> sizes_;
  std::array<uint8_t, 4> types_;
  std::array<uint8_t, 9> features_;
  uint8_t rank_;
  std::array<uint8_t, 4> column_alignments_;
  std::array<uint16_t, 4> pointer_alignments_;
};

}  // namespace scant::test::cublaslt
