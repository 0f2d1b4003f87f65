// Where a gated product finds its gate among a weight's outputs.
#pragma once

#include <cstdint>

#include "scant/core/names.hpp"

namespace scant {

enum class GateOrder : uint8_t {
  none = 0,         // there is no gate
  separate = 1,     // the gate is a weight of its own
  gate_first = 2,   // one weight [2F, K], whose first F outputs are the gate
  up_first = 3,     // the same, with the gate last
  interleaved = 4,  // the gate is the even outputs
};

template <>
struct detail::Names<GateOrder> {
  static constexpr const char* what = "gate_order";
  static constexpr const char* names[] = {"none", "separate", "gate_first", "up_first", "interleaved"};
};

}  // namespace scant
