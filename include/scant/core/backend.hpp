// What a back end declares about itself.
#pragma once

#include <cstdint>
#include <string_view>

#include "scant/core/device.hpp"

namespace scant {

// Families of ops, as a set. A context compiles and offers only those that it is asked for.
enum class Ops : uint32_t {
  quant = 1U << 0U,   // cast, quantize, dequantize, swizzle, unswizzle
  matmul = 1U << 1U,  // matmul, which can also quantize its activations, and experts
  gptq = 1U << 2U,    // pack and unpack, and making and converting GPTQ layers; using one needs only the two above
  lora = 1U << 3U,    // applying and fusing adapters; a base layer also needs matmul, and a quantized fuse the others
  attention = 1U << 4U,
  all = 0xFFFFFFFFU,
};

constexpr Ops operator|(Ops a, Ops b) { return static_cast<Ops>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b)); }

namespace detail {

constexpr bool contains(Ops set, Ops family) {
  return (static_cast<uint32_t>(set) & static_cast<uint32_t>(family)) != 0;
}

struct Backend {
  const char* name = "";
  const char* variant = "";  // such as the ISA
  Ops family = Ops::quant;
  int priority = 0;  // the highest wins, then the first added
  DeviceKind device = DeviceKind::cpu;
  uint32_t features = 0;          // of its family's optional features, those that it has
  const void* kernels = nullptr;  // the family's table of functions
  // Where several share a name, this tells them apart, as in "cuda/mma". Either may be forced.
  const char* alias = nullptr;
  const void* declaration = nullptr;  // optional: its limits as data, in the family's type
  const void* engine = nullptr;       // in place of `kernels`: what an engine registered
  const char* obstacle = nullptr;     // if set, why it declines every request in this context

  const char* full_name() const { return alias != nullptr ? alias : name; }
  bool answers_to(std::string_view asked) const { return asked == name || asked == full_name(); }
};

}  // namespace detail
}  // namespace scant
