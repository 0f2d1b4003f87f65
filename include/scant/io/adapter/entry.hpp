// What an adapter holds for one module: as a slot, as a leaf, as DoRA, or as a slot for each expert.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "scant/io/adapter/expert_slots.hpp"
#include "scant/ops/lora/dict.hpp"
#include "scant/ops/lora/dora.hpp"

namespace scant::io {

class Adapter;

// It keeps the file mapped, so its views and its slot are valid while any copy of it, or of the adapter, lives.
class AdapterEntry {
 public:
  // That of a module which the adapter leaves as it is.
  AdapterEntry() = default;

  bool empty() const { return files_ == nullptr; }
  const std::string& stem() const { return stem_; }
  const AdapterParts& parts() const { return parts_; }

  // Whether a slot or a leaf has its whole effect: it is one pair, perhaps with an up bias.
  bool is_plain() const { return !parts_.magnitude.present() && surplus() == nullptr; }
  // Whether dora() has its whole effect: it is one pair and a magnitude.
  bool is_dora() const { return parts_.magnitude.present() && surplus() == nullptr; }

  // Views into the file, and strength * scale. The slot of an empty entry is empty.
  Result<LoraSlot> slot(float strength = 1) const {
    SCANT_DETAIL_TRY(check_plain("slot"));
    SCANT_DETAIL_TRY(detail::check_finite("slot", "strength", strength));
    if (empty()) return LoraSlot();
    return lora_slot({parts_.down.transposed(), parts_.up.transposed(), parts_.up_bias}, strength * parts_.scale);
  }

  // With Lb = 1. A stays in the file, and so do B and C if the scale is 1; otherwise they are scaled copies in f32.
  // The leaf of an empty entry is none.
  Result<LoraDict> leaf() const {
    SCANT_DETAIL_TRY(check_plain("leaf"));
    if (empty()) return LoraDict();
    LoraTensor a(stacked(parts_.down).transposed(), files_);
    LoraDict made{{"A", a.set_kernel(parts_.kernel)}};
    SCANT_DETAIL_TRY(add_scaled(made, "B", stacked(parts_.up).transposed()));
    if (parts_.up_bias.present()) SCANT_DETAIL_TRY(add_scaled(made, "C", stacked(parts_.up_bias)));
    return made;
  }

  // prepare_dora() for the layer's weight w [out, in], dense or quantized. The result points into the file too.
  Result<Dora> dora(const Context& ctx, const Operand& w, float strength = 1) const {
    using namespace detail;
    if (!is_dora()) {
      return fail(StatusCode::unsupported, "dora: entry ", in_quotes(stem_), " has ",
                  is_plain() ? "no magnitude" : surplus(), ", which is unsupported here; ",
                  is_plain() ? "slot()" : way_out(), " applies it");
    }
    SCANT_DETAIL_TRY(check_finite("dora", "strength", strength));
    const float scale = parts_.blends ? parts_.scale : strength * parts_.scale;
    const Result<LoraSlot> pair = lora_slot({parts_.down.transposed(), parts_.up.transposed()}, scale);
    if (!pair.ok()) return pair.status();
    return prepare_dora(ctx, w, *pair, parts_.magnitude, {parts_.magnitude_axis, parts_.blends ? strength : 1.0F});
  }

  // For a stack, whose shape is [experts, out, in] however the model stores it.
  Result<ExpertSlots> expert_slots(const Dims& shape, const ExpertSlotOptions& options = {}) const {
    using namespace detail;
    const char* op = "expert_slots";
    if (parts_.experts == 0) return refuse(op, "entry ", in_quotes(stem_), " is not for a stack; parts().experts is 0");
    SCANT_DETAIL_TRY(check_finite(op, "strength", options.strength));
    return make_expert_slots(op, files_, stem_, parts_, shape, options);
  }

 private:
  friend class Adapter;
  AdapterEntry(std::shared_ptr<const void> files, std::string stem, const AdapterParts& parts)
      : files_(std::move(files)), stem_(std::move(stem)), parts_(parts) {}

  // What it has beyond one pair, an up bias and a magnitude.
  const char* surplus() const {
    if (parts_.experts != 0) return "a pair for each expert";
    if (parts_.product != nullptr) return parts_.product->kronecker ? "LoKr's product" : "LoHa's product";
    if (parts_.tokens.present()) return "trained tokens";
    if (parts_.like_weight) return "a pair for a parameter that may be stored as [in, out]";
    if (parts_.diff.present() || parts_.diff_bias.present()) return "a diff, diff_m or diff_b";
    return parts_.weight.present() || parts_.bias.present() ? "a replacement for the weight or bias" : nullptr;
  }

  const char* way_out() const {
    if (parts_.experts != 0) return "expert_slots()";
    return is_dora() ? "dora() or fuse_entry()" : "fuse_entry()";
  }

  Status check_plain(const char* op) const {
    if (is_plain()) return {};
    return detail::fail(StatusCode::unsupported, op, ": entry ", detail::in_quotes(stem_), " has ",
                        is_dora() ? "DoRA's magnitude" : surplus(), ", which is unsupported in a slot or a leaf; ",
                        way_out(), " applies it");
  }

  static View stacked(const View& v) {
    Dims shape{1};
    for (const int64_t size : v.shape()) shape.push_back(size);
    return v.reshaped(shape);
  }

  Status add_scaled(LoraDict& to, const char* key, const View& stored) const {
    if (parts_.scale == 1.0F) return to.set(key, LoraTensor(stored, files_));
    Result<Tensor> scaled = detail::scaled_copy(stored, parts_.scale, DType::f32);
    return scaled.ok() ? to.set(key, *std::move(scaled)) : scaled.status();
  }

  std::shared_ptr<const void> files_;
  std::string stem_;
  AdapterParts parts_;
};

}  // namespace scant::io
