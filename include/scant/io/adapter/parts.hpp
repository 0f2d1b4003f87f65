// The tensors that an adapter holds for one module.
#pragma once

#include <cstdint>
#include <optional>

#include "scant/format/slices.hpp"

namespace scant {
namespace io {

// One of the two matrices of LoKr or LoHa: `whole`, or `up` times `down`. With a `core`, `down` is [r, channels], and
// the factor [r, channels * kernel] that takes its place has the sums over j of core[i, j, k] * down[j, c].
struct ProductFactor {
  View whole{};  // [rows, cols]
  View up{};     // [rows, r]
  View down{};   // [r, cols]
  View core{};   // [r, r, kernel]
};

// An update [out, in] that is the Kronecker product of two matrices (LoKr), or their elementwise product (LoHa).
struct AdapterProduct {
  bool kronecker = false;
  ProductFactor w1{};
  ProductFactor w2{};
};

// The tensors of one entry, in f32, f16 or bf16. Any may be absent. Convolutions' are flattened after the first axis.
struct AdapterParts {
  View down{};     // [r, in]
  View up{};       // [out, r]
  View up_bias{};  // [out]
  // It multiplies up, up_bias and a product, and nothing else: alpha / r, or for rsLoRA alpha / sqrt(r).
  float scale = 1;
  // The pair adapts a table, so `in` is the vocabulary.
  bool embedding = false;
  View magnitude{};  // DoRA's: [out], or for the inputs [in] or [channels]
  // Differences and replacements, stored like the base's weight and bias.
  View diff{};
  View diff_bias{};
  View weight{};
  View bias{};

  Dims kernel{};  // of a convolution's pair
  SliceAxis magnitude_axis = SliceAxis::n;
  // The magnitude is a dora_scale, for which a strength blends the adapted weight with the base. For PEFT's it scales
  // the pair before the norms are taken.
  bool blends = false;
  bool modulation = false;  // the diff is a diff_m
  const AdapterProduct* product = nullptr;
  // Rows [n, width] that replace those of the stored weight, and their i64 ids [n].
  View token_rows{};
  View tokens{};
  // For a stack, its number of experts. Then down is [experts, r, in] and up [experts, out, r].
  int64_t experts = 0;
  // A stack's pair is for each expert's transpose, so that down meets the outputs. Unset if the file does not tell.
  std::optional<bool> swapped{};
  // The pair is for a parameter that may be stored [in, out], and up times down has the stored shape.
  bool like_weight = false;
};

}  // namespace io

namespace detail {

// [rows, cols].
inline Dims shape_of(const io::ProductFactor& f) {
  if (f.whole.present()) return f.whole.shape();
  return {f.up.shape()[0], capped_product(f.down.shape()[1], f.core.present() ? f.core.shape()[2] : 1)};
}

inline Dims shape_of(const io::AdapterProduct& p) {
  const Dims one = shape_of(p.w1);
  const Dims other = shape_of(p.w2);
  return p.kronecker ? Dims{capped_product(one[0], other[0]), capped_product(one[1], other[1])} : one;
}

// What alpha is divided by, for an entry with a pair or a product. A LoKr of two whole matrices has none.
inline std::optional<int64_t> rank_of(const io::AdapterParts& parts) {
  if (parts.product == nullptr) return parts.down.shape()[0];
  const View& down = parts.product->w1.down.present() ? parts.product->w1.down : parts.product->w2.down;
  return down.present() ? std::optional(down.shape()[0]) : std::nullopt;
}

// Whether fusing takes more than fuse_lora() on the weight.
inline bool needs_dense_sum(const io::AdapterParts& parts) {
  return parts.diff.present() || parts.magnitude.present() || parts.product != nullptr;
}

}  // namespace detail
}  // namespace scant
