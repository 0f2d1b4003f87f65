// The tensors of a loradict: shared handles with the flags of a training engine.
#pragma once

#include <memory>
#include <utility>

#include "scant/core/tensor.hpp"

namespace scant {

// Copies share the elements and the flags. scant computes no gradients; it keeps the flags for the engine that does.
class LoraTensor {
 public:
  // No tensor: its view is absent, and in a loradict it is none.
  LoraTensor() = default;

  // Memory that is not the handle's own. `owner`, if given, lives as long as any copy.
  LoraTensor(const View& view, std::shared_ptr<const void> owner = nullptr) {
    if (view.present()) state_ = std::make_shared<State>(State{view, {}, std::move(owner), {}});
  }
  LoraTensor(const MutView& view, std::shared_ptr<const void> owner = nullptr)
      : LoraTensor(View(view), std::move(owner)) {
    if (state_) state_->writable = view;
  }
  LoraTensor(Tensor&& tensor) : LoraTensor(tensor.view()) {
    if (state_) state_->own = std::move(tensor);
  }

  bool present() const { return state_ != nullptr; }
  View view() const { return state_ ? state_->view : View(); }
  // Absent if the elements are read-only, as those of a mapped file are.
  MutView mut_view() const { return state_ ? state_->writable : MutView(); }

  // Trainable.
  bool requires_grad() const { return state_ && state_->requires_grad; }
  // Derived from trainable tensors: PyTorch's "non-leaf".
  bool computed() const { return state_ && state_->computed; }

  // On a leaf's A: the sizes of a convolution's kernel, which `in` has flattened behind the channels. Otherwise empty.
  Dims kernel() const { return state_ ? state_->kernel : Dims(); }

  // Every copy sees the change, so no other thread may be reading the flags or the kernel.
  LoraTensor& set_requires_grad(bool value = true) {
    if (state_) state_->requires_grad = value;
    return *this;
  }
  LoraTensor& set_computed(bool value = true) {
    if (state_) state_->computed = value;
    return *this;
  }
  LoraTensor& set_kernel(const Dims& sizes) {
    if (state_) state_->kernel = sizes;
    return *this;
  }

  // Equal for the copies of one handle, and for no others.
  const void* id() const { return state_.get(); }

 private:
  struct State {
    View view;
    MutView writable;
    std::shared_ptr<const void> owner;
    Tensor own;
    bool requires_grad = false;
    bool computed = false;
    Dims kernel{};
  };

  std::shared_ptr<State> state_;
};

}  // namespace scant
