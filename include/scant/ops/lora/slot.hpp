// One adapter of one layer, as the kernels read it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "scant/core/checks.hpp"
#include "scant/format/operand.hpp"

namespace scant {

inline constexpr int64_t max_lora_rank = 65536;

// One adapter: a [in, r], b [r, out] and perhaps c [out]. Each is f32, f16 or bf16, with any strides and alignment.
// A file's down [r, in] and up [out, r] are given as {down.transposed(), up.transposed()}.
struct LoraFactors {
  View a{};
  View b{};
  View c{};
  // DoRA's factors for the base weight's outputs [out] or its inputs [in], as contiguous f32; at most one of the two.
  // With them the term also has x (W' - W)^T, where W' is W with its rows or its columns times the gains.
  View out_gains{};
  View in_gains{};
};

// Lb adapters side by side, as a loradict holds them: a [Lb, in, r], b [Lb, r, out] and perhaps c [Lb, out].
struct LoraLeaf {
  View a{};
  View b{};
  View c{};
};

class LoraSlot;

namespace detail {

// Steps count bytes.
struct Factor {
  const uint8_t* data = nullptr;
  int64_t row_step = 0;
  int64_t col_step = 0;
  DType dtype = DType::f32;

  SCANT_DETAIL_SHARED const uint8_t* at(int64_t row, int64_t col) const {
    return data + row * row_step + col * col_step;
  }
  Matrix matrix(int64_t rows, int64_t cols) const { return {data, rows, cols, row_step, col_step, unscaled(dtype)}; }
};

// Which side of the base weight a slot's gains are for. They are bits, so that a call can allow several.
enum GainSide : uint8_t { no_gains = 0, gains_out = 1, gains_in = 2 };

// All zero bytes are an empty slot, so a table may be cleared with memset.
struct SlotState {
  Factor a;  // [in, rank]
  Factor b;  // [rank, out]
  Factor c;  // [1, out]; its data is null if there is none
  int64_t in = 0;
  int64_t out = 0;
  int64_t rank = 0;
  float scale = 0;
  Device device;
  bool filled = false;
  GainSide side = no_gains;
  const uint8_t* gains = nullptr;  // contiguous f32, at any alignment

  int64_t gain_count() const { return side == no_gains ? 0 : (side == gains_out ? out : in); }
  Matrix a_matrix() const { return a.matrix(in, rank); }
  Matrix b_matrix() const { return b.matrix(rank, out); }
  Matrix c_matrix() const { return c.matrix(1, out); }
};

SCANT_DETAIL_SHARED inline const SlotState& state_of(const LoraSlot& slot);

}  // namespace detail

// A checked adapter and its scale. It owns nothing and is trivially copyable, also to a device.
class LoraSlot {
 public:
  // Empty: in a table, it adds nothing.
  LoraSlot() = default;
  bool empty() const { return !state_.filled; }
  int64_t in() const { return state_.in; }
  int64_t out() const { return state_.out; }
  int64_t rank() const { return state_.rank; }
  float scale() const { return state_.scale; }

 private:
  friend struct detail::Access;
  explicit LoraSlot(const detail::SlotState& state) : state_(state) {}
  friend SCANT_DETAIL_SHARED const detail::SlotState& detail::state_of(const LoraSlot& slot);

  detail::SlotState state_;
};

static_assert(std::is_trivially_copyable_v<LoraSlot>);

namespace detail {

SCANT_DETAIL_SHARED inline const SlotState& state_of(const LoraSlot& slot) { return slot.state_; }

// In the order that a loradict's leaf is checked in. `stacked` is 1 if all three have a leading axis of Lb.
inline Status check_factors(const char* op, const View& a, const View& b, const View& c, int stacked) {
  if (!a.present() || !b.present()) return refuse(op, a.present() ? "B" : "A", " is missing, but is required");
  SCANT_DETAIL_TRY(check_sound(op, "A", a));
  SCANT_DETAIL_TRY(check_input(op, "B", b, a.device()));
  const char* opening = stacked != 0 ? "[Lb, " : "[";
  if (a.rank() != 2 + stacked) return refuse(op, "A has shape ", a.shape(), ", but must be ", opening, "in, r]");
  if (b.rank() != 2 + stacked) return refuse(op, "B has shape ", b.shape(), ", but must be ", opening, "r, out]");
  if (stacked != 0 && (a.shape()[0] != b.shape()[0] || a.shape()[0] == 0)) {
    return refuse(op, "A is ", a.shape(), " and B ", b.shape(), ", but they need one batch size Lb >= 1");
  }
  if (a.shape()[stacked + 1] != b.shape()[stacked] || b.shape()[stacked] > max_lora_rank) {
    return refuse(op, "A is ", a.shape(), " and B ", b.shape(), ", but they need one rank, of at most ", max_lora_rank);
  }
  if (c.present()) {
    const int64_t out = b.shape()[stacked + 1];
    SCANT_DETAIL_TRY(check_input(op, "C", c, a.device()));
    SCANT_DETAIL_TRY(check_shape(op, "C", c, stacked != 0 ? Dims{a.shape()[0], out} : Dims{out}));
    SCANT_DETAIL_TRY(check_wide(op, "C", c));
  }
  SCANT_DETAIL_TRY(check_wide(op, "A", a));
  return check_wide(op, "B", b);
}

// The bytes from one entry of an axis to the next. An empty view, whose pointer may be null, never moves.
inline int64_t byte_step(const View& v, int axis) { return v.size() == 0 ? 0 : v.strides()[axis] * size_of(v.dtype()); }

// The factor of a vector or a matrix. An axis of one entry counts as contiguous.
inline Factor factor_of(const View& v) {
  if (v.size() == 0) return {nullptr, 0, 0, v.dtype()};
  const auto step = [&](int axis) { return v.shape()[axis] == 1 ? size_of(v.dtype()) : byte_step(v, axis); };
  return {static_cast<const uint8_t*>(v.data()), v.rank() == 2 ? step(0) : 0, step(v.rank() - 1), v.dtype()};
}

inline SlotState slot_of(const View& a, const View& b, const View& c, float scale) {
  return {factor_of(a), factor_of(b), factor_of(c), a.shape()[0], b.shape()[1], a.shape()[1], scale, a.device(), true};
}

inline Status check_apart(const char* op, const char* written_arg, const Footprint& written, const SlotState& slot) {
  const auto check = [&](const char* arg, const Factor& f, int64_t rows, int64_t cols) {
    // A factor's steps count bytes, so its footprint is a view of bytes with one more axis, for those of an element.
    const int64_t shape[] = {rows, cols, size_of(f.dtype)};
    const int64_t steps[] = {f.row_step, f.col_step, 1};
    return check_apart(op, written_arg, written, arg, Footprint(f.data, DType::u8, 3, shape, steps));
  };
  SCANT_DETAIL_TRY(check("A", slot.a, slot.in, slot.rank));
  SCANT_DETAIL_TRY(check("B", slot.b, slot.rank, slot.out));
  SCANT_DETAIL_TRY(check("C", slot.c, 1, slot.out));
  return check_apart(op, written_arg, written, "the gains", Footprint(slot.gains, 4 * slot.gain_count()));
}

inline Status add_gains(const char* op, const LoraFactors& factors, SlotState& slot) {
  const bool of_inputs = factors.in_gains.present();
  const View& gains = of_inputs ? factors.in_gains : factors.out_gains;
  if (!gains.present()) return {};
  if (of_inputs && factors.out_gains.present()) return refuse(op, "out_gains and in_gains are given, but one may be");
  const char* arg = of_inputs ? "in_gains" : "out_gains";
  slot.side = of_inputs ? gains_in : gains_out;
  slot.gains = static_cast<const uint8_t*>(gains.data());
  SCANT_DETAIL_TRY(check_input(op, arg, gains, slot.device));
  SCANT_DETAIL_TRY(check_shape(op, arg, gains, {slot.gain_count()}));
  if (gains.dtype() == DType::f32 && gains.contiguous()) return {};
  return refuse(op, arg, " is ", gains.dtype(), " with strides ", gains.strides(), ", but must be contiguous f32");
}

// `allowed` has the sides that the call can apply.
inline Status check_gains(const char* op, const SlotState& slot, int allowed) {
  if ((slot.side & ~allowed) == 0) return {};
  return refuse(op, "a slot has DoRA's ", slot.side == gains_in ? "in_gains" : "out_gains",
                ", but only apply_lora() with a w takes gains, and from a table only if that has dora set",
                slot.side == gains_in ? "; in_gains also need options.scaled_x, and no second table or part of y" : "");
}

// A slot that an op takes by itself, for a layer with these widths.
inline Status check_slot(const char* op, const SlotState& slot, Device device, int64_t in, int64_t out) {
  if (!slot.filled) return refuse(op, "the slot is empty, but must hold an adapter; lora_slot() makes one");
  if (slot.device != device) return refuse(op, "A is on device ", slot.device, ", but must be on ", device);
  if (slot.in == in && slot.out == out) return {};
  return refuse(op, "A has shape ", Dims{slot.in, slot.rank}, " and B ", Dims{slot.rank, slot.out},
                ", but the call has in = ", in, " and out = ", out);
}

}  // namespace detail

// The adapter whose term is scale * (x a b + c). The factors are read at each call, not now.
inline Result<LoraSlot> lora_slot(const LoraFactors& factors, float scale = 1) {
  SCANT_DETAIL_TRY(detail::check_factors("lora_slot", factors.a, factors.b, factors.c, 0));
  SCANT_DETAIL_TRY(detail::check_finite("lora_slot", "scale", scale));
  detail::SlotState slot = detail::slot_of(factors.a, factors.b, factors.c, scale);
  SCANT_DETAIL_TRY(detail::add_gains("lora_slot", factors, slot));
  return detail::Access::make<LoraSlot>(slot);
}

// Adapter `index` of a leaf.
inline Result<LoraSlot> lora_slot_at(const LoraLeaf& leaf, int64_t index, float scale = 1) {
  const char* op = "lora_slot_at";
  SCANT_DETAIL_TRY(detail::check_factors(op, leaf.a, leaf.b, leaf.c, 1));
  if (index < 0 || index >= leaf.a.shape()[0]) {
    return detail::refuse(op, "index is ", index, ", but must be from 0 to ", leaf.a.shape()[0] - 1);
  }
  SCANT_DETAIL_TRY(detail::check_finite(op, "scale", scale));
  return detail::Access::make<LoraSlot>(detail::slot_of(leaf.a.at(index), leaf.b.at(index), leaf.c.at(index), scale));
}

}  // namespace scant
