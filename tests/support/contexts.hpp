// Contexts for tests. Only contexts.cpp and host_emulation.cpp include scant/cpu.hpp, which is slow to compile.
#pragma once

#include <string>
#include <vector>

#include "scant/core/context.hpp"
#include "scant/cpu/isa.hpp"

namespace scant::test {

// A CPU context that uses nothing above `isa`.
Context context_for(cpu::Isa isa, const Executor& executor = {}, const Workspace& workspace = {});

// What cpu::context() gives with no options.
Context default_context(const Executor& executor = {}, const Workspace& workspace = {});

// A default context with only the quant ops, or only the matmul.
Context quant_only_context();
Context matmul_only_context();
// One with only the scalar ISA, and only the matmul of int8 weights.
Context scalar_int8_context();

// AVX-512's kernels in host emulation: without VNNI and BF16, with both, and with AMX.
Context emulated_avx512(const Executor& executor, const Workspace& workspace);
Context emulated_avx512_vnni_bf16(const Executor& executor, const Workspace& workspace);
Context emulated_amx(const Executor& executor, const Workspace& workspace);

// The ISAs that this build has kernels for and this machine can run, the best last. AMX is not among them.
std::vector<cpu::Isa> runnable_isas();

// One set of CPU kernels, of which support/target.hpp makes a Target.
struct KernelSet {
  std::string name;
  bool runnable;
  Context (*make)(const Executor&, const Workspace&);
};

std::vector<KernelSet> kernel_sets();

}  // namespace scant::test
