#include "support/contexts.hpp"

#include <cstdlib>

#include "scant/cpu.hpp"

namespace scant::test {
namespace {

template <cpu::Isa Limit>
Context limited_to(const Executor& executor, const Workspace& workspace) {
  return context_for(Limit, executor, workspace);
}

// Each set of AVX-512 kernels, whichever this CPU would choose.
template <detail::CpuFeatures Features>
Context with_features(const Executor& executor, const Workspace& workspace) {
  return detail::cpu_context<Ops::all>(executor, workspace, Features);
}

}  // namespace

Context context_for(cpu::Isa isa, const Executor& executor, const Workspace& workspace) {
  cpu::Options options;
  options.max_isa = isa;
  return cpu::context(executor, workspace, options);
}

Context default_context(const Executor& executor, const Workspace& workspace) {
  return cpu::context(executor, workspace);
}

Context quant_only_context() { return cpu::context<Ops::quant>(); }

Context matmul_only_context() { return cpu::context<Ops::matmul>(); }

Context scalar_int8_context() { return cpu::context<Ops::matmul, cpu::Formats::int8, cpu::Isa::scalar>(); }

std::vector<cpu::Isa> runnable_isas() {
  std::vector<cpu::Isa> isas;
  for (const cpu::Isa isa : detail::ranked_isas) {
    if (isa != cpu::Isa::amx && cpu::supports(isa)) isas.push_back(isa);
  }
  return isas;
}

std::vector<KernelSet> kernel_sets() {
  // AMX has yet to run on hardware, so that is asked for by name.
  const bool amx = std::getenv("SCANT_TEST_AMX") != nullptr && cpu::supports(cpu::Isa::amx) && detail::is_granted_amx();
  return {
      {"scalar", true, limited_to<cpu::Isa::scalar>},
      {"avx2", cpu::supports(cpu::Isa::avx2), limited_to<cpu::Isa::avx2>},
      {"avx_vnni", cpu::supports(cpu::Isa::avx_vnni), limited_to<cpu::Isa::avx_vnni>},
      {"avx512", cpu::supports(cpu::Isa::avx512), with_features<detail::cpu_avx512>},
      {"avx512_vnni", detail::cpu_has(detail::cpu_avx512_vnni), with_features<detail::cpu_avx512_vnni>},
      {"avx512_vnni_bf16", detail::cpu_has(detail::cpu_avx512_bf16), with_features<detail::cpu_avx512_bf16>},
      {"amx", amx, limited_to<cpu::Isa::amx>},
      {"neon", cpu::supports(cpu::Isa::neon), limited_to<cpu::Isa::neon>},
      {"neon_dot", cpu::supports(cpu::Isa::neon_dot), limited_to<cpu::Isa::neon_dot>},
      {"neon_i8mm", cpu::supports(cpu::Isa::neon_i8mm), limited_to<cpu::Isa::neon_i8mm>},
      {"neon_bf16", cpu::supports(cpu::Isa::neon_bf16), limited_to<cpu::Isa::neon_bf16>},
      {"host_avx512", true, emulated_avx512},
      {"host_avx512_vnni_bf16", true, emulated_avx512_vnni_bf16},
      {"host_amx", true, emulated_amx},
  };
}

}  // namespace scant::test
