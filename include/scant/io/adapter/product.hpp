// The update of LoKr or LoHa, a few rows at a time.
#pragma once

#include <cstdint>
#include <string_view>

#include "scant/io/adapter/parts.hpp"
#include "scant/ops/lora/dict_leaf.hpp"
#include "scant/ops/lora/slabs.hpp"

namespace scant::detail {

class ProductUpdate {
 public:
  ProductUpdate(const Context& ctx, std::string_view backend) : ctx_(ctx), backend_(backend) {}

  // For a product that is not empty.
  Status prepare(const io::AdapterProduct& product) {
    kronecker_ = product.kronecker;
    factors_[0].stored = product.w1;
    factors_[1].stored = product.w2;
    for (Expanded& factor : factors_) {
      if (factor.stored.core.present()) SCANT_DETAIL_TRY(contract_core(factor));
      if (kronecker_) SCANT_DETAIL_TRY(expand(factor, 0, shape_of(factor.stored)[0]));
    }
    return {};
  }

  // slab += scale * the update's rows from `first` on, for contiguous f32.
  Status add_to(int64_t first, float scale, const MutView& slab) {
    const int64_t rows = slab.shape()[0];
    auto* to = static_cast<float*>(slab.data());
    if (!kronecker_) {
      for (Expanded& factor : factors_) SCANT_DETAIL_TRY(expand(factor, first, first + rows));
    }
    const auto* w1 = static_cast<const float*>(factors_[0].values.view().data());
    const auto* w2 = static_cast<const float*>(factors_[1].values.view().data());
    if (!kronecker_) {
      for (int64_t i = 0, size = slab.size(); i < size; ++i) to[i] += scale * (w1[i] * w2[i]);
      return {};
    }
    const Dims block = shape_of(factors_[1].stored);
    const int64_t blocks = slab.shape()[1] / block[1];
    for (int64_t n = first; n < first + rows; ++n) {
      const float* inner = w2 + n % block[0] * block[1];
      for (int64_t b = 0; b < blocks; ++b, to += block[1]) {
        const float outer = scale * w1[n / block[0] * blocks + b];
        for (int64_t k = 0; k < block[1]; ++k) to[k] += outer * inner[k];
      }
    }
    return {};
  }

 private:
  struct Expanded {
    io::ProductFactor stored{};
    Tensor down{};    // after contract_core()
    Tensor values{};  // after expand()
  };

  // to += up times down, for f32.
  Status add_product(const View& up, const View& down, const MutView& to) const {
    const Result<LoraSlot> slot = lora_slot({down.transposed(), up.transposed()});
    LoraFuseOptions options;
    options.backend = backend_;
    return slot.ok() ? fuse_lora(ctx_, to, *slot, to, options) : slot.status();
  }

  Status contract_core(Expanded& factor) const {
    io::ProductFactor& f = factor.stored;
    const int64_t rank = f.down.shape()[0];
    SCANT_DETAIL_TRY(allocate_zeros(factor.down, DType::f32, {rank, f.down.shape()[1], f.core.shape()[2]}));
    for (int64_t i = 0; i < rank; ++i)
      SCANT_DETAIL_TRY(add_product(f.down.transposed(), f.core.at(i), factor.down.view().at(i)));
    f.down = factor.down.view().reshaped({rank, shape_of(f)[1]});
    f.core = {};
    return {};
  }

  // Rows [first, end) of a factor, as f32.
  Status expand(Expanded& factor, int64_t first, int64_t end) const {
    const io::ProductFactor& f = factor.stored;
    SCANT_DETAIL_TRY(allocate_zeros(factor.values, DType::f32, {end - first, shape_of(f)[1]}));
    if (!f.whole.present()) return add_product(f.up.slice(0, first, end), f.down, factor.values.view());
    copy_scaled(f.whole.slice(0, first, end), 1.0F, factor.values.view());
    return {};
  }

  const Context& ctx_;
  std::string_view backend_;
  bool kronecker_ = false;
  Expanded factors_[2];
};

}  // namespace scant::detail
