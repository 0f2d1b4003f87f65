// A GPTQ layer as an operand of matmul() and dequantize().
#pragma once

#include <cstdint>

#include "scant/format/checks.hpp"
#include "scant/format/stack.hpp"

namespace scant {
namespace detail {

// Whether no file could hold the layer: it is repacked, or is a slice with more groups than its group_size gives.
inline bool has_private_bytes(const Operand& layer) {
  const GptqTensors& t = gptq_tensors(layer);
  return comes_from_repack(layer) || (t.g_idx.present() && t.sorted.groups != group_count(t.layout, t.g_idx.size()));
}

inline Status check_words(const char* op, const char* arg, const View& v) {
  if (v.dtype() == DType::i32 || v.dtype() == DType::u32) return {};
  return refuse(op, arg, " has dtype ", v.dtype(), ", but words have 32 bits: it must be i32 or u32");
}

// Checks the shapes and types of a layer or a stack, but reads no value of g_idx.
inline Status check_gptq_parts(const char* op, GptqLayout layout, const View& qweight, const View& qzeros,
                               const View& scales, const View& g_idx) {
  SCANT_DETAIL_TRY(check_layout(op, layout));
  SCANT_DETAIL_TRY(check_sound(op, "qweight", qweight));
  SCANT_DETAIL_TRY(check_words(op, "qweight", qweight));
  SCANT_DETAIL_TRY(check_matrix_or_stack(op, "qweight", qweight));
  const int64_t words = matrix_shape(qweight)[0];
  const int64_t n = matrix_shape(qweight)[1];
  if (words % layout.bits != 0 || n % column_step(layout.bits) != 0) {
    return refuse(op, "qweight has shape ", qweight.shape(), ", but with ", layout.bits,
                  " bits it needs a multiple of ", layout.bits, " rows (K one of 32) and a multiple of ",
                  column_step(layout.bits), " columns");
  }
  const int64_t k = words / layout.bits * block_codes;
  if (k > INT32_MAX / 4 || capped_product(k, max(n, 1)) > max_elements) {
    return refuse(op, "qweight has shape ", qweight.shape(), ", but K must be below 2^29, and K times N at most 2^48");
  }
  const auto check_part = [&](const char* arg, const View& v, const Dims& of_one) -> Status {
    const Dims shape = Matrices(qweight).whole(of_one);
    SCANT_DETAIL_TRY(check_input(op, arg, v, qweight.device()));
    if (v.shape() == shape) return {};
    return refuse(op, arg, " has shape ", v.shape(), ", but qweight ", qweight.shape(), " in ", layout, " needs ",
                  shape);
  };
  const int64_t groups = group_count(layout, k);
  SCANT_DETAIL_TRY(check_part("qzeros", qzeros, {groups, n * layout.bits / 32}));
  SCANT_DETAIL_TRY(check_words(op, "qzeros", qzeros));
  SCANT_DETAIL_TRY(check_part("scales", scales, {groups, n}));
  SCANT_DETAIL_TRY(check_wide(op, "scales", scales));
  if (!g_idx.present()) return {};
  SCANT_DETAIL_TRY(check_part("g_idx", g_idx, {k}));
  return g_idx.dtype() == DType::i32 ? Status() : refuse(op, "g_idx has dtype ", g_idx.dtype(), ", but must be i32");
}

// Whether g_idx, on the host, only says what the group size says. In a stack's, all experts must.
inline Result<bool> check_groups(const char* op, GptqLayout layout, const View& g_idx, int64_t groups) {
  const bool stacked = g_idx.rank() == 2;
  bool in_order = true;
  for (int64_t e = 0; g_idx.size() != 0 && e < (stacked ? g_idx.shape()[0] : 1); ++e) {
    const View one = stacked ? g_idx.at(e) : g_idx;
    for (int64_t k = 0; k < one.shape()[0]; ++k) {
      const auto group = read<int32_t>(static_cast<const uint8_t*>(one.data()) + 4 * k * one.strides()[0]);
      if (group < 0 || group >= groups)
        return refuse(op, "g_idx", stacked ? Dims{e, k} : Dims{k}, " is ", group, ", but must be from 0 to ",
                      groups - 1);
      in_order = in_order && group == (layout.group_size < 0 ? 0 : k / layout.group_size);
    }
  }
  return in_order;
}

inline Result<bool> check_groups(const char* op, GptqLayout layout, const View& g_idx) {
  return check_groups(op, layout, g_idx, group_count(layout, g_idx.size()));
}

}  // namespace detail

// The weight [N, K] whose value (n, k) is scales[g, n] * (code[k, n] - zero[g, n]), with g = g_idx[k], or without
// g_idx k / group_size. qweight is i32 [K * bits / 32, N], qzeros i32 [G, N * bits / 32] and scales [G, N] in f16, bf16
// or f32. g_idx must not change afterwards. On the host it is checked now; on a card, by repack() or by the kernels
// that read it. A leading axis on every tensor makes a stack of experts. For a padded layer, see Operand::cropped().
inline Result<Operand> gptq(GptqLayout layout, const View& qweight, const View& qzeros, const View& scales,
                            const View& g_idx = {}) {
  using namespace detail;
  SCANT_DETAIL_TRY(check_gptq_parts("gptq", layout, qweight, qzeros, scales, g_idx));
  const int64_t groups = matrix_shape(scales)[0];
  bool in_order = !g_idx.present();
  if (g_idx.present() && g_idx.device().kind() == DeviceKind::cpu) {
    const Result<bool> checked = check_groups("gptq", layout, g_idx, groups);
    if (!checked.ok()) return checked.status();
    in_order = *checked;
  }
  return gptq_operand(qweight, scales, {layout, qzeros, g_idx, !in_order, {groups}});
}

}  // namespace scant
