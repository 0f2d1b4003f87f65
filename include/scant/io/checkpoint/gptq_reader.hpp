// From PREFIX.qweight, qzeros, scales and g_idx to an operand, checked against what the config says of that layer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "scant/format/gptq_blocks.hpp"
#include "scant/io/checkpoint/copies.hpp"
#include "scant/io/checkpoint/dialects/gptq.hpp"
#include "scant/io/checkpoint/members.hpp"
#include "scant/io/checkpoint/recode.hpp"
#include "scant/ops/gptq/convert.hpp"

namespace scant::detail {

class GptqReader {
 public:
  GptqReader(const GptqConfig& config, Members& members, Member qweight, Copies& copies)
      : config_(config), members_(members), copies_(copies), qweight_(std::move(qweight)) {}

  Result<Operand> read_weight() {
    const Result<GptqRule> rule = config_.rule_of(members_.prefix());
    if (!rule.ok()) return rule.status();
    if (!rule->foreign.empty()) return members_.problem(StatusCode::unsupported, qweight_, " ", rule->foreign);
    rule_ = *rule;
    if (rule->excluded) return invalid("has ", qweight_, ", but ", rule->origin, " leaves it unquantized");
    SCANT_DETAIL_TRY(take_parts());
    SCANT_DETAIL_TRY(check_shapes(*rule));
    if (config_.awq) SCANT_DETAIL_TRY(convert_from_awq());
    if (is_planar_only(rule_.layout.bits) && rule_.layout.format != GptqFormat::gptq_p) {
      SCANT_DETAIL_TRY(convert_from_stream());
    }
    const GptqLayout layout = rule_.layout;
    if (g_idx_.view.present() && g_idx_.view.dtype() == DType::i64) SCANT_DETAIL_TRY(narrow_g_idx());
    const int64_t n = qweight_.view.shape()[1];
    const int64_t k = inputs(layout.bits);
    const bool ragged = k % block_codes != 0 || n % column_step(layout.bits) != 0;
    if (ragged && 32 % layout.bits == 0) SCANT_DETAIL_TRY(pad(layout, n, k));
    const Result<Operand> weight = gptq(layout, qweight_.view, qzeros_.view, scales_.view, g_idx_.view);
    if (!weight.ok()) return invalid(weight.message());
    SCANT_DETAIL_TRY(check_g_idx_is_filled(k));
    return weight->cropped(n, k);
  }

  // Only the zero points can show that a config has the wrong format. `rows` is the logical N: those of the padding,
  // like any other under a scale of 0, mean nothing.
  Status check_zero_points(int64_t rows) const {
    const bool v1 = rule_.layout.format == GptqFormat::gptq;
    if (!rule_.symmetric && !(config_.by_auto_gptq && v1)) return {};
    const Matrix words = matrix_of(qzeros_.view);
    const Matrix scales = matrix_of(scales_.view);
    const int middle = 1 << (rule_.layout.bits - 1);
    const void* symmetric_row = nullptr;  // most rows are copies of it, which spares unpacking them
    int64_t counts[1 << max_code_bits] = {};
    bool overwritten = false;
    for (int64_t group = 0; group < words.rows && rows != 0; ++group) {
      const auto bytes = static_cast<std::size_t>(4 * words.cols);
      if (symmetric_row != nullptr && std::memcmp(words.at(group, 0), symmetric_row, bytes) == 0) continue;
      bool symmetric = true;
      for (int64_t first = 0; first < rows; first += block_codes) {
        const BlockCodes zeros = read_block(words, zeros_format(rule_.layout), block_at(group, first, scales.cols));
        for (int64_t i = 0; i < min(block_codes, rows - first); ++i) {
          symmetric = symmetric && zeros.at[i] == middle;
          if (read_float(scales_.view.dtype(), scales.at(group, first + i)) == 0) continue;
          ++counts[zeros.at[i]];
          // AutoGPTQ stores a 0 as -1, whose sign fills the rest of the word.
          overwritten = overwritten || (zeros.at[i] == 0 && (i + 1) * rule_.layout.bits % 32 != 0);
        }
      }
      if (symmetric) symmetric_row = words.at(group, 0);
    }
    if (config_.by_auto_gptq && v1 && overwritten) {
      return invalid(
          "has a zero point of 0, which AutoGPTQ stores by overwriting its neighbours; quantize the model "
          "again, with sym or in gptq_v2");
    }
    return rule_.symmetric ? check_symmetric(counts, middle) : Status();
  }

 private:
  // `counts` has the number of zero points with each value.
  Status check_symmetric(const int64_t* counts, int middle) const {
    const int values = 2 * middle;
    const auto used = std::count_if(counts, counts + values, [](int64_t count) { return count != 0; });
    if (used == (counts[middle] != 0 ? 1 : 0)) return {};
    const bool v1 = rule_.layout.format == GptqFormat::gptq;
    const bool shifted = used == 1 && counts[v1 ? middle + 1 : middle - 1] != 0;
    if (config_.has_fallback && !shifted) return {};
    return invalid(rule_.origin, " states sym, but the zero points in qzeros, read as ", name(rule_.layout.format),
                   ", are not all ", middle,
                   !shifted ? "; if the config belongs to these weights, correct that key"
                   : v1     ? "; they fit gptq_v2, so set the config's format to that"
                            : "; they fit gptq, so set the config's format to that");
  }

  // Some kernels take a g_idx of zeros for none, and others put every input in the first group.
  Status check_g_idx_is_filled(int64_t k) const {
    if (!g_idx_.view.present() || rule_.act_order || group_count(rule_.layout, k) < 2) return {};
    for (int64_t i = 0; i < k; ++i) {
      if (read<int32_t>(static_cast<const uint8_t*>(g_idx_.view.data()) + 4 * i) != 0) return {};
    }
    return invalid("g_idx is all zeros, which contradicts the groups of ", rule_.layout.group_size, " in ",
                   rule_.origin, "; remove the tensor if it is a placeholder, or else set desc_act");
  }

  Status take_parts() {
    for (const auto& [role, member] : {std::pair("qzeros", &qzeros_), std::pair("scales", &scales_)}) {
      SCANT_DETAIL_TRY(members_.take({role}, *member));
      if (!member->view.present()) return members_.missing("", role);
    }
    SCANT_DETAIL_TRY(members_.take({"g_idx"}, g_idx_));
    if (g_idx_.view.size() == 0) g_idx_ = {};  // how some tools store "none"
    return members_.check_rest(true);
  }

  // K, from GPTQ's qweight. Its last words may be partly empty, which only g_idx tells.
  int64_t inputs(int bits) const {
    const int64_t words = qweight_.view.shape()[0];
    const int64_t listed = g_idx_.view.rank() == 1 ? g_idx_.view.size() : 0;
    return listed != 0 && ceil_div(listed * bits, 32) == words ? listed : words * 32 / bits;
  }

  Status check_shapes(const GptqRule& rule) const {
    for (const Member* each : {&qweight_, &qzeros_}) {
      const Status words = check_words("gptq", each->name.c_str(), each->view);
      if (!words.ok()) return members_.problem(StatusCode::unsupported, words.message());
    }
    for (const Member* each : {&qweight_, &qzeros_, &scales_}) {
      if (each->view.rank() != 2) return invalid(*each, " is no matrix");
    }
    const int bits = rule.layout.bits;
    const Dims& words = qweight_.view.shape();
    const int64_t k = config_.awq ? words[0] : inputs(bits);
    const int64_t n = config_.awq ? words[1] * 8 : words[1];
    const Dims scales{group_count(rule.layout, k), n};
    const Dims qzeros{scales[0], ceil_div(n * bits, 32)};
    if (scales_.view.shape() == scales && qzeros_.view.shape() == qzeros) return {};
    Text stated;
    if (config_.awq) {
      stated.add("AWQ with 4 bits and group_size ", rule.layout.group_size);
    } else {
      stated.add(rule.layout);
    }
    return invalid(qweight_, ", ", qzeros_, " and ", scales_, " contradict ", rule.origin, ", which says ", stated,
                   " and so needs qzeros ", qzeros, " and scales ", scales, what_shapes_say());
  }

  Text what_shapes_say() const {
    const Dims& words = qweight_.view.shape();
    const int64_t groups = scales_.view.shape()[0];
    const int64_t n = scales_.view.shape()[1];
    const bool awq = words[1] * 8 == n;
    const int64_t bits = n != 0 ? 32 * qzeros_.view.shape()[1] / n : 0;
    Text text;
    if (bits < min_code_bits || bits > max_code_bits || (!awq && words[1] != n)) return text;
    text.add("; the shapes say ", awq ? "AWQ" : "GPTQ", " with ", bits, " bits and ", groups, " groups in ",
             awq ? words[0] : words[0] * 32 / bits, " inputs");
    return text;
  }

  Status convert_from_awq() {
    const Dims& words = qweight_.view.shape();
    const Result<MutView> qweight = own({words[0] / 8, words[1] * 8});
    if (!qweight.ok()) return qweight.status();
    const Result<MutView> qzeros = own(qzeros_.view.shape());
    if (!qzeros.ok()) return qzeros.status();
    const Status converted = convert_awq_on_host(qweight_.view, qzeros_.view, GptqFormat::gptq_v2, *qweight, *qzeros);
    if (!converted.ok()) return invalid(converted.message());
    qweight_.view = *qweight;
    qzeros_.view = *qzeros;
    return {};
  }

  // AutoRound packs 5, 6 and 7 bits as one stream, like the classic widths. In v1 each zero point is 1 less.
  Status convert_from_stream() {
    const int bits = rule_.layout.bits;
    const int zeros_offset = rule_.layout.format == GptqFormat::gptq ? 1 : 0;
    rule_.layout.format = GptqFormat::gptq_p;
    const Result<MutView> qweight = own(qweight_.view.shape());
    if (!qweight.ok()) return qweight.status();
    const Result<MutView> qzeros = own(qzeros_.view.shape());
    if (!qzeros.ok()) return qzeros.status();
    recode({qweight_.view.transposed(), qweight_.view.shape()[0] * 32 / bits, bits}, rule_.layout,
           qweight->transposed());
    recode({qzeros_.view, qzeros_.view.shape()[1] * 32 / bits, bits, true, zeros_offset}, rule_.layout, *qzeros);
    qweight_.view = *qweight;
    qzeros_.view = *qzeros;
    return {};
  }

  Status narrow_g_idx() {
    const Result<MutView> narrow = own(g_idx_.view.shape());
    if (!narrow.ok()) return narrow.status();
    for (int64_t k = 0, count = narrow->size(); k < count; ++k) {
      const auto group = read<int64_t>(static_cast<const uint8_t*>(g_idx_.view.data()) + 8 * k);
      if (group < 0 || group > INT32_MAX) return invalid("g_idx[", k, "] is ", group, ", which is no group");
      static_cast<int32_t*>(narrow->data())[k] = static_cast<int32_t>(group);
    }
    g_idx_.view = *narrow;
    return {};
  }

  // With 2, 4 and 8 bits GPTQModel takes any K and N, but an operand has whole blocks and words.
  Status pad(GptqLayout layout, int64_t n, int64_t k) {
    const int64_t padded_n = round_up(n, column_step(layout.bits));
    const int64_t padded_k = round_up(k, block_codes);
    const int64_t groups = group_count(layout, padded_k);
    SCANT_DETAIL_TRY(grow(qweight_, padded_k * layout.bits / 32, padded_n));
    SCANT_DETAIL_TRY(grow(qzeros_, groups, padded_n * layout.bits / 32));
    SCANT_DETAIL_TRY(grow(scales_, groups, padded_n));
    if (!g_idx_.view.present()) return {};
    if (g_idx_.view.dtype() != DType::i32 || g_idx_.view.shape() != Dims{k})
      return invalid(g_idx_, " must be i32 ", Dims{k});
    const Result<bool> checked = check_groups("gptq", layout, g_idx_.view);
    if (!checked.ok()) return invalid(checked.message());
    const Result<MutView> longer = own({padded_k});
    if (!longer.ok()) return longer.status();
    copy_elements(g_idx_.view, longer->slice(0, 0, k));
    fill_groups_in_order(layout, longer->slice(0, k, padded_k), k);
    g_idx_.view = *longer;
    return {};
  }

  // Copies a matrix to the top left of one of zeros.
  Status grow(Member& member, int64_t rows, int64_t cols) {
    const Result<MutView> to = copies_.zeros(member.view.dtype(), {rows, cols});
    if (!to.ok()) return to.status();
    copy_elements(member.view, to->slice(0, 0, member.view.shape()[0]).slice(1, 0, member.view.shape()[1]));
    member.view = *to;
    return {};
  }

  Result<MutView> own(const Dims& shape) { return copies_.zeros(DType::i32, shape); }

  template <class... Parts>
  Status invalid(const Parts&... parts) const {
    return members_.problem(StatusCode::invalid_file, parts...);
  }

  const GptqConfig& config_;
  Members& members_;
  Copies& copies_;
  GptqRule rule_;
  Member qweight_;
  Member qzeros_;
  Member scales_;
  Member g_idx_;
};

}  // namespace scant::detail
