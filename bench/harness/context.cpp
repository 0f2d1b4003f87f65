// The context that our side runs on.
#include "harness/flags.hpp"
#include "harness/machine.hpp"
#include "scant/cpu.hpp"

namespace bench {

std::optional<scant::cpu::Isa> max_isa() {
  if (flags().isa.empty()) return std::nullopt;
  return checked(scant::parse<scant::cpu::Isa>(flags().isa));
}

const scant::Context& context() {
  static const scant::Context ctx = scant::cpu::context(executor(), {}, {max_isa()});
  return ctx;
}

}  // namespace bench
