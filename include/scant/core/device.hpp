// Where memory lives.
#pragma once

#include <cstdint>

#include "scant/core/text.hpp"

namespace scant {

// An engine numbers kinds of its own from `first_custom` up.
enum class DeviceKind : int32_t { cpu = 0, cuda = 1, first_custom = 1024 };

class Device {
 public:
  constexpr Device() = default;
  constexpr Device(DeviceKind kind, int32_t index = 0) : kind_(kind), index_(index) {}

  constexpr DeviceKind kind() const { return kind_; }
  constexpr int32_t index() const { return index_; }

  friend constexpr bool operator==(Device a, Device b) { return a.kind_ == b.kind_ && a.index_ == b.index_; }
  friend constexpr bool operator!=(Device a, Device b) { return !(a == b); }

 private:
  DeviceKind kind_ = DeviceKind::cpu;
  int32_t index_ = 0;
};

template <>
struct detail::Printer<Device> {
  static void append(Text& text, Device device) {
    switch (device.kind()) {
      case DeviceKind::cpu: text.add("cpu"); break;
      case DeviceKind::cuda: text.add("cuda"); break;
      default: text.add("kind ", static_cast<int32_t>(device.kind()));
    }
    text.add(":", device.index());
  }
};

}  // namespace scant
