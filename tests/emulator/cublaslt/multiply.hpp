// The work of a matmul, on the CPU.
#pragma once

#include "emulator/cublaslt/problem.hpp"

namespace scant::test::cublaslt {

// Sums in double and rounds once. Throws a Refusal, before it writes, if the padding of tiled scales is not zero.
void multiply(const Problem& p, const Buffers& buffers, float alpha, float beta);

}  // namespace scant::test::cublaslt
