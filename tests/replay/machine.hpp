// Where a case runs: on the host, or on a card. The ops are written once, for both.
#pragma once

#include <cstdint>
#include <memory>

#include "options.hpp"
#include "scant/core/context.hpp"
#include "scant/core/view.hpp"

namespace replay {

class Machine {
 public:
  virtual ~Machine() = default;

  // The reference stays valid across reserve().
  virtual const scant::Context& context() const = 0;
  // Gives the context a workspace of this size.
  virtual void reserve(int64_t bytes) = 0;

  // A vector of u8 on the context's device, which lives as long as the machine.
  virtual scant::MutView allocate(int64_t bytes) = 0;
  // The view is contiguous, and on the context's device.
  virtual void upload(const scant::MutView& to, const void* host) = 0;
  virtual void download(void* host, const scant::View& from) = 0;

  // Ends the calls made so far, and says whether their kernels met a bad value.
  virtual scant::Status wait() = 0;
  // Kernels and cuBLASLt matmuls so far. Only an emulated card counts them.
  virtual int64_t launches() const = 0;

  bool is_host() const { return context().device().kind() == scant::DeviceKind::cpu; }
};

inline int64_t bytes_of(const scant::View& view) { return view.size() * scant::size_of(view.dtype()); }

// The start of `bytes` as a contiguous tensor.
inline scant::MutView tensor_in(const scant::MutView& bytes, scant::DType dtype, const scant::Dims& shape) {
  return scant::view(bytes.data(), dtype, shape).on(bytes.device());
}

std::unique_ptr<Machine> open_host(const Options& options);
// Throws a scant::Error if there is no such card.
std::unique_ptr<Machine> open_card(const Options& options);

}  // namespace replay
