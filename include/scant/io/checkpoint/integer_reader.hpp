// From int8 codes, or compressed-tensors' packed ones, to an operand. Symmetric int8 runs in place. All else is copied
// once into GPTQ's words, which keep the codes' width.
#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "scant/format/gptq_operand.hpp"
#include "scant/io/checkpoint/parts.hpp"
#include "scant/io/checkpoint/recode.hpp"
#include "scant/io/checkpoint/scheme.hpp"

namespace scant::detail {

// The parts have their outputs first, and in a stack a leading axis. In here a matrix is a stack of one.
class IntegerReader {
 public:
  IntegerReader(const Members& members, const Scheme& scheme, QuantizedMembers parts, Copies& copies)
      : members_(members), scheme_(scheme), parts_(std::move(parts)), first_(parts_.first()), copies_(copies) {}

  Result<Operand> read_weight() {
    if (!parts_.scale.view.present()) return members_.missing("the scale ", "weight_scale");
    if (!is_wide(parts_.scale.view.dtype())) {
      return members_.problem(StatusCode::unsupported, parts_.scale,
                              " is no f32, f16 or bf16 scale of integer codes; if ", parts_.codes,
                              " holds FP4, put the model's config.json beside the file");
    }
    SCANT_DETAIL_TRY(read_sizes());
    SCANT_DETAIL_TRY(choose_fit());
    // bitsandbytes stores the largest magnitude of each row.
    Result<View> scales = parts_.scale.name == "SCB"
                              ? copies_.mapped(parts_.scale.view, [](float amax) { return divide(amax, int8_range); })
                              : parts_.scale.view;
    if (!scales.ok()) return scales.status();
    const View& zeros = parts_.zero_point.view;
    const Result<View> flat_zeros = zeros.present() ? copies_.contiguous(zeros) : View();
    if (!flat_zeros.ok()) return flat_zeros.status();
    const bool symmetric = !has_packed_zeros() && (!zeros.present() || is_all_zeros(*flat_zeros));
    const bool has_kernel =
        fit_.block_cols == 0 || (fit_.block_cols <= max_int8_group && check_layout("", int8_layout()).ok());
    if (!parts_.is_packed() && symmetric && has_kernel && !has_g_idx()) return as_int8(*scales);
    return as_gptq(*scales, symmetric ? View() : *flat_zeros);
  }

 private:
  // What the tensors mean. Schemes that give a layer the same values have the same fit.
  struct Fit {
    int bits = 8;
    bool straddle = true;
    int64_t block_rows = 1;
    int64_t block_cols = 0;  // 0 for all

    auto fields() const { return std::tie(bits, straddle, block_rows, block_cols); }
  };

  bool has_packed_zeros() const {
    return parts_.is_packed() && parts_.zero_point.view.present() && parts_.zero_point.view.dtype() == DType::i32;
  }
  bool has_g_idx() const { return parts_.g_idx.view.size() != 0; }
  Dims grid(const Fit& fit) const {
    return {ceil_div(n_, fit.block_rows), fit.block_cols == 0 ? 1 : ceil_div(k_, fit.block_cols)};
  }
  View lifted(const View& v) const { return parts_.is_stack() ? v : stack_of(v, 1, 0); }
  View unlifted(const View& v) const { return parts_.is_stack() ? v : v.at(0); }

  Layout int8_layout() const {
    if (fit_.block_cols != 0) return int8_per_group(static_cast<int32_t>(fit_.block_cols));
    return fit_.block_rows == n_ ? int8_per_tensor : int8_per_row;
  }

  Status read_sizes() {
    if (parts_.codes.view.size() == 0) return invalid(parts_.codes, " is empty");
    experts_ = lifted(parts_.codes.view).shape()[0];
    std::optional<Dims> shape = first_.codes.view.shape();
    if (parts_.is_packed()) {
      if (!parts_.shape.view.present()) return members_.missing("", "weight_shape");
      shape = unpacked_shape(parts_);
    }
    if (!shape) return invalid(parts_.shape, " does not hold the N and K of ", parts_.codes);
    n_ = (*shape)[0];
    k_ = (*shape)[1];
    return {};
  }

  static bool is_grid(const View& v, const Dims& grid) {
    return v.shape() == grid || (grid[1] == 1 && v.size() == grid[0] && v.rank() < 2);
  }

  bool fits(const Fit& fit) const {
    if (!is_grid(first_.scale.view, grid(fit))) return false;
    if (parts_.is_packed() && first_.codes.view.shape()[1] != packed_words(k_, fit.bits, fit.straddle)) return false;
    const View& zeros = first_.zero_point.view;
    if (!has_packed_zeros()) return !zeros.present() || is_grid(zeros, grid(fit));
    return fit.block_rows == 1 && zeros.shape() == Dims{packed_words(n_, fit.bits, fit.straddle), grid(fit)[1]};
  }

  // The width of the words tells the two packings apart, but for the shortest rows. There the tool's version decides.
  Status choose_fit() {
    std::vector<std::pair<Fit, IntegerScheme>> found;
    const bool usual = scheme_.codes_straddle.value_or(true);
    for (const bool straddle : {usual, !usual}) {
      if (!found.empty() && scheme_.codes_straddle) break;
      for (const IntegerScheme& each : scheme_.integers) {
        const int bits = parts_.is_packed() ? each.bits : 8;
        const Fit fit{bits, straddle || 32 % bits == 0, each.block_rows == 0 ? n_ : min(each.block_rows, n_),
                      each.block_cols >= k_ ? 0 : each.block_cols};
        if (fits(fit)) found.emplace_back(fit, each);
      }
    }
    Text parts;
    parts.add(parts_.codes, " for ", Dims{n_, k_}, " and ", parts_.scale);
    if (parts_.zero_point.view.present()) parts.add(" and ", parts_.zero_point);
    if (found.empty() && !scheme_.marker.empty()) return invalid(parts, " do not fit ", scheme_.marker);
    if (found.empty()) {
      return members_.problem(StatusCode::unsupported, parts, " are not int8 by tensor or by row, and no config says ",
                              "what they are; put the model's config.json beside the file");
    }
    fit_ = found[0].first;
    bool needs_zero_points = true;
    bool allows_zero_points = !has_packed_zeros();
    bool needs_g_idx = fit_.block_cols != 0;
    for (const auto& [fit, each] : found) {
      needs_zero_points = needs_zero_points && each.needs_zero_points;
      allows_zero_points = allows_zero_points || each.needs_zero_points;
      needs_g_idx = needs_g_idx && each.needs_g_idx;
      if (fit.fields() == fit_.fields()) continue;
      return members_.problem(StatusCode::unsupported, parts, " fit two readings of ", scheme_.marker,
                              "; state the tool's version in the config, and keep only this layer's group");
    }
    // Words of zeros would stand for the lowest code, so a placeholder must not count.
    if (!allows_zero_points) return invalid("has ", parts_.zero_point, ", but is symmetric under ", scheme_.marker);
    if (needs_zero_points && !parts_.zero_point.view.present()) return members_.missing("", "weight_zero_point");
    return needs_g_idx && !parts_.g_idx.view.present() ? members_.missing("", "weight_g_idx") : Status();
  }

  // [experts, N, G], from scales or unpacked zero points.
  Result<View> by_row(const View& stored) {
    Result<View> flat = copies_.contiguous(stored);
    if (!flat.ok()) return flat;
    return copies_.repeat_rows(flat->reshaped({experts_, grid(fit_)[0], grid(fit_)[1]}), fit_.block_rows, n_);
  }

  Result<Operand> as_int8(const View& stored) {
    Result<View> scales = copies_.as_f32(stored);
    if (scales.ok()) scales = int8_layout() == int8_per_tensor ? scales->reshaped({experts_, 1}) : by_row(*scales);
    if (!scales.ok()) return scales.status();
    Result<Operand> weight = scaled(int8_layout(), parts_.codes.view, unlifted(*scales));
    if (!weight.ok()) return invalid(weight.message());
    return weight;
  }

  // GPTQ has no codes of 1 bit, so those take 2.
  Result<Operand> as_gptq(const View& stored_scales, const View& stored_zeros) {
    const int bits = static_cast<int>(max(fit_.bits, min_code_bits));
    const GptqLayout layout{is_planar_only(bits) ? GptqFormat::gptq_p : GptqFormat::gptq_v2, bits,
                            fit_.block_cols == 0 ? -1 : fit_.block_cols};
    const int64_t n = round_up(n_, column_step(bits));
    const int64_t k = round_up(k_, block_codes);
    const int64_t groups = group_count(layout, k);
    const Result<View> scales = by_row(stored_scales);
    const Result<View> zeros = has_packed_zeros() ? lifted(stored_zeros) : unpacked_zeros(stored_zeros);
    const Result<View> g_idx = read_g_idx(layout, k);
    for (const Result<View>* each : {&scales, &zeros, &g_idx}) SCANT_DETAIL_TRY(each->status());
    const Result<MutView> qweight = copies_.zeros(DType::i32, {experts_, k * bits / 32, n});
    const Result<MutView> qzeros = copies_.zeros(DType::i32, {experts_, groups, n * bits / 32});
    const Result<MutView> qscales = copies_.zeros(scales->dtype(), {experts_, groups, n});
    for (const Result<MutView>* each : {&qweight, &qzeros, &qscales}) SCANT_DETAIL_TRY(each->status());

    // Packed codes already have the offset that makes them unsigned.
    const auto lines = [&](const View& v, int64_t length) {
      return CodeLines{v, length, fit_.bits, fit_.straddle, v.dtype() == DType::i8 ? 1 << (fit_.bits - 1) : 0};
    };
    copy_elements(scales->transposed(), qscales->slice(1, 0, grid(fit_)[1]).slice(2, 0, n_));
    for (int64_t e = 0; e < experts_; ++e) {
      recode(lines(lifted(parts_.codes.view).at(e), k_), layout, qweight->at(e).transposed());
      recode(lines(zeros->at(e).transposed(), n_), layout, qzeros->at(e));
    }
    const Status sound = check_gptq_parts("gptq", layout, qweight->at(0), qzeros->at(0), qscales->at(0), g_idx->at(0));
    if (!sound.ok()) return invalid(sound.message());
    const GptqTensors rest{layout, unlifted(*qzeros), unlifted(*g_idx), g_idx->present(), {groups}};
    return gptq_operand(unlifted(*qweight), unlifted(*qscales), rest).cropped(n_, k_);
  }

  // Signed bytes [experts, N, G]. `stored` is contiguous, or absent where all are 0.
  Result<View> unpacked_zeros(const View& stored) {
    static constexpr int8_t zero = 0;
    if (!stored.present()) return view(&zero, {experts_, n_, grid(fit_)[1]}, {0, 0, 0});
    const Result<MutView> bytes = copies_.zeros(DType::i8, stored.shape());
    if (!bytes.ok()) return bytes.status();
    const int64_t middle = int64_t{1} << (fit_.bits - 1);
    for (int64_t i = 0, count = stored.size(); i < count; ++i) {
      const int64_t value = integer_at(stored, i).value_or(middle);
      if (value < -middle || value >= middle) {
        return members_.problem(StatusCode::unsupported, parts_.zero_point, " must hold signed integers from ", -middle,
                                " to ", middle - 1, "; tensor() gives the parts as stored");
      }
      static_cast<int8_t*>(bytes->data())[i] = static_cast<int8_t>(value);
    }
    return by_row(*bytes);
  }

  // [experts, padded K], or absent if all groups lie in order. A g_idx of -1 is unset. compressed-tensors sorts the
  // inputs by it and then cuts them into groups, while other loaders index with it. They agree only on even groups.
  Result<View> read_g_idx(GptqLayout layout, int64_t padded_k) {
    if (!has_g_idx()) return View();
    const View& stored = parts_.g_idx.view;
    if (stored.shape() != Dims{k_} && lifted(stored).shape() != Dims{experts_, k_}) {
      return invalid(parts_.g_idx, " must have one group for each of ", k_, " inputs");
    }
    const Result<MutView> g_idx = copies_.zeros(DType::i32, {experts_, padded_k});
    if (!g_idx.ok()) return g_idx.status();
    const int64_t size = fit_.block_cols == 0 ? k_ : fit_.block_cols;
    const int64_t groups = grid(fit_)[1];
    bool scattered = false;
    for (int64_t e = 0; e < experts_; ++e) {
      const View own = stored.rank() == 1 ? stored : stored.at(e);
      fill_groups_in_order(layout, g_idx->at(e));
      auto* to = static_cast<int32_t*>(g_idx->at(e).data());
      std::vector<int64_t> counts(static_cast<std::size_t>(groups));
      const bool unset = integer_at(own, 0) == -1;
      for (int64_t i = 0; i < k_; ++i) {
        const int64_t group = integer_at(own, i).value_or(groups);
        if (unset && group == -1) continue;
        if (unset || group < 0 || group >= groups ||
            ++counts[static_cast<std::size_t>(group)] > min(size, k_ - group * size)) {
          return invalid(parts_.g_idx, " must be all -1, or give each of ", groups, " groups its ", size,
                         " inputs, but entry ", i, " breaks that");
        }
        scattered = scattered || to[i] != group;
        to[i] = static_cast<int32_t>(group);
      }
    }
    return scattered ? View(*g_idx) : View();
  }

  template <class... Parts>
  Status invalid(const Parts&... parts) const {
    return members_.problem(StatusCode::invalid_file, parts...);
  }

  const Members& members_;
  const Scheme& scheme_;
  QuantizedMembers parts_;
  QuantizedMembers first_;
  Copies& copies_;
  int64_t experts_ = 1;
  int64_t n_ = 0;
  int64_t k_ = 0;
  Fit fit_;
};

}  // namespace scant::detail
