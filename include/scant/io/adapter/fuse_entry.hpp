// The whole effect of an entry on a dense layer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "scant/io/adapter/entry.hpp"
#include "scant/io/adapter/entry_keys.hpp"
#include "scant/io/adapter/product.hpp"

namespace scant {
namespace io {

struct EntryFuseOptions {
  // Any finite number. Replacements and trained tokens take no notice of it.
  float strength = 1;
  // fused_bias [out] is needed if the layer has a bias or the entry gives it one, and may be bias itself.
  View bias{};
  MutView fused_bias{};
  // Whether the model stores this weight as [in, out], as GPT-2 and embedding tables do. Then so does the entry its
  // diff, its replacement and its tokens. Unset, it does not; but if w is a transposed view, such an entry is refused.
  std::optional<bool> transposed{};
  std::string_view backend{};
};

}  // namespace io

namespace detail {

// All is checked before an output is written, and each element is summed in f32 and rounded once.
class EntryFuser {
 public:
  static constexpr const char* op = "fuse_entry";

  EntryFuser(const Context& ctx, const io::AdapterEntry& entry, const io::EntryFuseOptions& options)
      : ctx_(ctx), stem_(entry.stem()), parts_(entry.parts()), options_(options), product_(ctx, options.backend) {
    plain_.backend = options.backend;
  }

  Status run(const View& w, const MutView& fused) {
    SCANT_DETAIL_TRY(check_arguments(w, fused));
    transposed_ = w.rank() == 2 && options_.transposed.value_or(false);
    if (parts_.like_weight && transposed_)
      parts_.down = std::exchange(parts_.up, parts_.down.transposed()).transposed();
    // A modulation is [1, 6, width], which engines also hold without that first axis.
    if (parts_.modulation && w.rank() <= 2 && parts_.diff.size() == w.size())
      parts_.diff = parts_.diff.reshaped(w.shape());
    SCANT_DETAIL_TRY(check_parts(w));
    weight_ = parts_.weight.present() ? like_w(parts_.weight) : as_matrix(w);
    fused_ = as_matrix(fused);
    const int64_t out = weight_.shape()[0];
    const Result<LoraSlot> slot =
        parts_.down.present() ? pair(parts_.up_bias, parts_.scale) : zero_slot(out, weight_.shape()[1]);
    if (!slot.ok()) return slot.status();

    LoraFuseOptions with_bias{options_.strength, parts_.bias.present() ? parts_.bias : options_.bias,
                              options_.fused_bias};
    with_bias.backend = options_.backend;
    Tensor wide_bias;
    if (parts_.diff_bias.present()) {
      SCANT_DETAIL_TRY(allocate_zeros(wide_bias, DType::f32, {out}));
      copy_scaled(with_bias.bias, 1.0F, wide_bias.view());
      copy_scaled(parts_.diff_bias, options_.strength, wide_bias.view(), true);
      with_bias.bias = wide_bias.view();
    }
    if (!needs_dense_sum(parts_)) {
      SCANT_DETAIL_TRY(fuse_lora(ctx_, weight_, *slot, fused_, with_bias));
      return replace_tokens();
    }
    const Result<LoraFuseProblem> checked = check_fuse(op, Device{}, weight_, *slot, with_bias);
    if (!checked.ok()) return checked.status();
    SCANT_DETAIL_TRY(fuse_in_slabs());
    fuse_bias(*checked);
    return {};
  }

 private:
  // A norm's weight counts as one column, and a convolution's is flattened.
  template <class Void>
  static BasicView<Void> as_matrix(const BasicView<Void>& v) {
    return v.rank() == 1 ? view(v.data(), v.dtype(), {v.size(), 1}, {v.strides()[0], 1}) : flattened(v);
  }

  View like_w(const View& stored) const {
    return stored.rank() == 2 && transposed_ ? stored.transposed() : as_matrix(stored);
  }

  Result<LoraSlot> pair(const View& bias, float scale) const {
    return lora_slot({parts_.down.transposed(), parts_.up.transposed(), bias}, scale);
  }

  // The pair alone, which may be absent, at this strength.
  Result<LoraSlot> update(float strength) const {
    return parts_.down.present() ? pair({}, strength * parts_.scale)
                                 : zero_slot(weight_.shape()[0], weight_.shape()[1]);
  }

  Status check_arguments(const View& w, const View& fused) const {
    if (ctx_.device() != Device{}) {
      return refuse(op, "the context is on device ", ctx_.device(), ", but an entry is on the host and needs a CPU's");
    }
    if (parts_.experts != 0) {
      return fail(StatusCode::unsupported, op, ": entry ", in_quotes(stem_),
                  " is for a stack of experts, which is unsupported here; give its expert_slots() to fuse_lora()");
    }
    SCANT_DETAIL_TRY(check_input(op, "w", w, Device{}));
    SCANT_DETAIL_TRY(check_wide(op, "w", w));
    SCANT_DETAIL_TRY(check_output(op, "fused", fused, Device{}));
    SCANT_DETAIL_TRY(check_wide(op, "fused", fused));
    SCANT_DETAIL_TRY(check_shape(op, "fused", fused, w.shape()));
    if (w.rank() == 0 || (w.rank() > 2 && !(w.contiguous() && fused.contiguous())))
      return refuse(op, "w has shape ", w.shape(),
                    ", but must have 1 or 2 axes, or more if it and fused are contiguous");
    SCANT_DETAIL_TRY(check_term(op, "bias", options_.bias, {w.shape()[0]}, Device{}));
    SCANT_DETAIL_TRY(check_finite(op, "strength", options_.strength));
    SCANT_DETAIL_TRY(check_finite(op, "strength times the entry's scale", options_.strength * parts_.scale));
    return check_overlap(w, fused);
  }

  Status check_parts(const View& w) const {
    const Dims shape = as_matrix(w).shape();
    const auto misfit = [&](const char* part, const Dims& has, const Dims& need) {
      return refuse(op, "entry ", in_quotes(stem_), " has ", part, " of shape ", has, ", but w ", w.shape(), " needs ",
                    need);
    };
    const auto fits = [&](const char* part, const View& v, const Dims& need) {
      return !v.present() || v.shape() == need ? Status() : misfit(part, v.shape(), need);
    };
    const bool as_stored =
        parts_.diff.present() || parts_.weight.present() || parts_.tokens.present() || parts_.like_weight;
    if (as_stored && !options_.transposed && w.rank() == 2 && !w.contiguous() && w.strides()[0] == 1) {
      return refuse(op, "w is a transposed view, so options.transposed must say how entry ", in_quotes(stem_),
                    " stores what it has of the weight's shape");
    }
    const int64_t rank = parts_.down.present() ? parts_.down.shape()[0] : 0;
    SCANT_DETAIL_TRY(fits("a down factor", parts_.down, {rank, shape[1]}));
    SCANT_DETAIL_TRY(fits("an up factor", parts_.up, {shape[0], rank}));
    if (parts_.product != nullptr && shape_of(*parts_.product) != shape)
      return misfit("a product", shape_of(*parts_.product), shape);
    SCANT_DETAIL_TRY(fits("a diff_b", parts_.diff_bias, {shape[0]}));
    SCANT_DETAIL_TRY(fits("a bias", parts_.bias, {shape[0]}));
    const Dims stored = transposed_ ? w.transposed().shape() : flattened(w).shape();
    SCANT_DETAIL_TRY(fits("a diff", parts_.diff, stored));
    SCANT_DETAIL_TRY(fits("a weight", parts_.weight, stored));
    SCANT_DETAIL_TRY(fits("trained tokens", parts_.token_rows, {parts_.tokens.size(), shape[transposed_ ? 0 : 1]}));
    for (int64_t i = 0; i < parts_.tokens.size(); ++i) {
      if (token(i) < stored[0]) continue;
      return refuse(op, "entry ", in_quotes(stem_), " has the token index ", token(i), ", but w has ", stored[0],
                    " tokens; resize the vocabulary as it was for training");
    }
    return {};
  }

  // fuse_lora() cannot check the inputs for which it gets a copy or a replacement.
  Status check_overlap(const View& w, const View& fused) const {
    const View fused_bias = options_.fused_bias;
    if (fused_bias.present()) SCANT_DETAIL_TRY(check_output(op, "fused_bias", fused_bias, Device{}));
    const auto check_inputs = [&](const char* arg, const Footprint& written) {
      SCANT_DETAIL_TRY(check_apart(op, arg, written, "w", is_same_view(fused, w) ? View() : w));
      return check_apart(op, arg, written, "bias", is_same_view(fused_bias, options_.bias) ? View() : options_.bias);
    };
    SCANT_DETAIL_TRY(check_written(op, ctx_, "fused", fused, check_inputs));
    SCANT_DETAIL_TRY(check_apart(op, "fused", fused, "fused_bias", fused_bias));
    return check_written(op, ctx_, "fused_bias", fused_bias, check_inputs);
  }

  int64_t token(int64_t i) const { return read<int64_t>(parts_.tokens.at(i).data()); }

  // Fuses each trained token's row again, in place of the base's.
  Status replace_tokens() const {
    const Result<LoraSlot> slot = update(options_.strength);
    if (!slot.ok()) return slot.status();
    for (int64_t i = 0; i < parts_.tokens.size(); ++i) {
      const int64_t id = token(i);
      SCANT_DETAIL_TRY(fuse_lora(ctx_, like_w(parts_.token_rows.slice(0, i, i + 1)),
                                 *sliced(*slot, transposed_ ? SliceAxis::k : SliceAxis::n, id, id + 1),
                                 fused_.slice(transposed_ ? 1 : 0, id, id + 1), plain_));
    }
    return {};
  }

  // Calls visit(first row, slab) for the weight plus all that the entry adds to it.
  template <class Visit>
  Status for_each_sum(const Visit& visit) {
    const float strength = parts_.blends ? 1.0F : options_.strength;
    const Result<LoraSlot> slot = update(strength);
    if (!slot.ok()) return slot.status();
    return for_each_fused_slab(ctx_, weight_, *slot, options_.backend, [&](int64_t first, const MutView& slab) {
      copy_scaled(like_w(parts_.diff).slice(0, first, first + slab.shape()[0]), strength, slab, true);
      if (parts_.product != nullptr) SCANT_DETAIL_TRY(product_.add_to(first, strength * parts_.scale, slab));
      return visit(first, slab);
    });
  }

  Status fuse_in_slabs() {
    if (weight_.size() == 0) return {};
    if (parts_.product != nullptr) SCANT_DETAIL_TRY(product_.prepare(*parts_.product));
    const bool has_gains = parts_.magnitude.present();
    const bool of_outputs = parts_.magnitude_axis == SliceAxis::n;
    Result<DoraGains> gains =
        DoraGains::start(parts_.magnitude_axis, has_gains ? weight_.shape()[of_outputs ? 0 : 1] : 0);
    if (!gains.ok()) return gains.status();
    if (has_gains) {
      SCANT_DETAIL_TRY(for_each_sum([&](int64_t first, const View& slab) {
        gains->add(first, slab);
        return Status();
      }));
      gains->finish(parts_.magnitude);
    }
    const float share = parts_.blends ? options_.strength : 1.0F;
    return for_each_sum([&](int64_t first, const MutView& slab) {
      const int64_t end = first + slab.shape()[0];
      const int64_t cols = slab.shape()[1];
      auto* value = static_cast<float*>(slab.data());
      for (int64_t n = first; has_gains && n < end; ++n) {
        for (int64_t k = 0; k < cols; ++k, ++value)
          *value = static_cast<float>(*value * (*gains)[of_outputs ? n : k] * share);
      }
      if (share != 1.0F) copy_scaled(weight_.slice(0, first, end), 1 - share, slab, true);
      return fuse_lora(ctx_, slab, zero_slot(end - first, cols), fused_.slice(0, first, end), plain_);
    });
  }

  const Context& ctx_;
  const std::string& stem_;
  io::AdapterParts parts_;
  const io::EntryFuseOptions& options_;
  ProductUpdate product_;
  LoraFuseOptions plain_;  // only the back end
  bool transposed_ = false;
  View weight_;  // these two are [out, in]
  MutView fused_;
};

}  // namespace detail

namespace io {

// The whole effect of an entry on a dense host layer: replacements and trained tokens, then the pair or the product,
// differences and DoRA, in f32 and rounded once. w and fused are [out, in] as for fuse_lora(), a norm's [out], or
// contiguous with more axes; fused may be w itself.
inline Status fuse_entry(const Context& ctx, const View& w, const AdapterEntry& entry, const MutView& fused,
                         const EntryFuseOptions& options = {}) {
  return detail::EntryFuser(ctx, entry, options).run(w, fused);
}

}  // namespace io
}  // namespace scant
