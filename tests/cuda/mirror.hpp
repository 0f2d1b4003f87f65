// Copies of host grids and matrices on a device, with the same strides and the same address modulo 256.
#pragma once

#include <cstdint>
#include <memory>

#include "cuda/machine.hpp"
#include "support/matrix.hpp"

namespace scant::test {

// An input ends where its allocation ends, so that a read past it is illegal. An output brings its guard bytes along.
enum class Role : uint8_t { input, output };

class Mirror {
 public:
  // The mirror of an absent grid is absent.
  Mirror(Machine machine, Grid host, Role role = Role::input);

  const MutView& view() const { return view_; }
  // Sends the host grid again, to the same address.
  void upload() const;
  // Waits for the device, and overwrites the host grid.
  const Grid& download() const;

 private:
  Machine machine_;
  Grid host_;
  uint8_t* begin_ = nullptr;
  int64_t bytes_ = 0;
  std::shared_ptr<uint8_t> memory_;
  MutView view_;
};

struct MatrixMirror {
  MatrixMirror(const Machine& machine, const Matrix& matrix, Role role = Role::input);

  Operand operand() const;
  void upload() const;
  const Matrix& download() const;

  Matrix host;
  Mirror data;
  Mirror scales;
  Mirror global;
};

// Exactly that many bytes of NaNs, at an odd address and at the end of their allocation.
class DeviceBytes {
 public:
  DeviceBytes(Machine machine, int64_t bytes);

  Workspace workspace() const { return {memory_.get() + 1, bytes_}; }
  MutView view() const;

 private:
  Machine machine_;
  int64_t bytes_;
  std::shared_ptr<uint8_t> memory_;
};

// Those that make a kernel leave its vector path, or keep to it with gaps between the rows.
inline constexpr Placement device_placements[] = {Placement::misaligned,  Placement::shifted,  Placement::pitched,
                                                  Placement::row_gaps,    Placement::col_gaps, Placement::transposed,
                                                  Placement::upside_down, Placement::reversed, Placement::page_end};

}  // namespace scant::test
