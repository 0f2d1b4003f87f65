// NVIDIA's rules for a product and for the memory that it touches. Each check throws a Refusal.
#pragma once

#include "emulator/cublaslt/problem.hpp"
#include "emulator/cublaslt/stand_in.hpp"

namespace scant::test::cublaslt {

// What the heuristic and the matmul both check.
void check_problem(const Problem& p, const Emulation& emulation);

// Products that the real heuristic accepts and its kernels get wrong, by the release notes.
void check_known_defects(const Problem& p, const Emulation& emulation);

// The pointers of one matmul, for a handle of that device.
void check_buffers(const Problem& p, const Buffers& buffers, const Host& host, int device);

}  // namespace scant::test::cublaslt
