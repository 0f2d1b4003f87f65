// From operands to the tensors and the config that GPTQModel expects.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/format/gptq_blocks.hpp"
#include "scant/format/gptq_operand.hpp"
#include "scant/io/checkpoint/conv1d.hpp"
#include "scant/io/checkpoint/gptq_loadable.hpp"
#include "scant/io/name_rules.hpp"
#include "scant/io/safetensors/write.hpp"

namespace scant {
namespace io {

struct NamedLayer {
  std::string prefix{};
  Operand weight{};  // GPTQ or dense
  View bias{};
};

}  // namespace io

namespace detail {

// Whether the name has a part that is a number, as the layers of a model's repeated blocks do.
inline bool is_in_block(std::string_view name) {
  for (std::size_t start = 0, end = 0; (end = name.find('.', start)) != std::string_view::npos; start = end + 1) {
    if (end != start && name.find_first_not_of("0123456789", start) == end) return true;
  }
  return false;
}

class GptqExport {
 public:
  static constexpr const char* op = "write_gptq_checkpoint";

  std::vector<io::NamedView> tensors;
  std::map<std::string, std::string> metadata{{"format", "pt"}};
  Json config = Json::object();

  Status build(const std::vector<io::NamedLayer>& layers, const std::vector<io::NamedView>& others) {
    tensors = others;
    for (const io::NamedLayer& layer : layers) SCANT_DETAIL_TRY(admit(layer));
    if (quantized_.empty()) return refuse(op, "layers holds no GPTQ layer; for dense ones, use write_safetensors()");
    SCANT_DETAIL_TRY(choose_format());
    for (const auto& each : quantized_) SCANT_DETAIL_TRY(add_tensors(each.first, each.second));
    describe();
    return exclude_dense_layers();
  }

  // For a model whose loaders expect some dense layers as [K, N].
  void transpose_conv1d_layers() {
    for (const std::size_t i : conv1d_named_) tensors[i].view = tensors[i].view.transposed();
    config["meta"]["conv1d_weights"] = "in_out";
  }

 private:
  static std::string member(const std::string& prefix, const char* role) { return prefix + "." + role; }

  Status admit(const io::NamedLayer& layer) {
    const Operand& weight = layer.weight;
    const std::string arg = "layer " + in_quotes(layer.prefix);
    if (layer.prefix.empty()) return refuse(op, "a layer has an empty prefix");
    SCANT_DETAIL_TRY(check_operand(op, arg.c_str(), weight, Device{}));
    if (has_private_bytes(weight)) {
      return refuse(op, arg,
                    " comes from repack(), or is an act-order slice that no group_size describes, so its bytes are "
                    "private; pass the layer that it was made from");
    }
    if (layer.bias.present()) {
      const std::string bias = "the bias of " + arg;
      SCANT_DETAIL_TRY(check_input(op, bias.c_str(), layer.bias, Device{}));
      SCANT_DETAIL_TRY(check_wide(op, bias.c_str(), layer.bias));
      SCANT_DETAIL_TRY(check_shape(op, bias.c_str(), layer.bias, {weight.rows()}));
      tensors.push_back({member(layer.prefix, "bias"), layer.bias});
    }
    if (!format_of(weight).has_scales()) {
      const View dense = weight.data().slice(0, 0, weight.rows()).slice(1, 0, weight.cols());
      if (is_conv1d_name(layer.prefix)) conv1d_named_.push_back(tensors.size());
      tensors.push_back({member(layer.prefix, "weight"), dense});
      return {};
    }
    if (format_of(weight).family != Family::gptq) {
      return refuse(op, arg, " is ", weight.layout(), ", but must be GPTQ or dense");
    }
    const Result<Operand> loadable = loadable_gptq(weight, copies_);
    if (!loadable.ok()) return fail(loadable.code(), op, ": ", arg, " ", loadable.message());
    return quantized_.emplace(layer.prefix, *loadable).second ? Status() : refuse(op, arg, " is given twice");
  }

  // A folder has one format. Zero points are cheap to rewrite, and the codes differ only with 3 bits.
  Status choose_format() {
    const std::string* planar = nullptr;
    const std::string* classic = nullptr;
    format_ = quantized_.begin()->second.gptq_layout().format;
    for (const auto& [prefix, weight] : quantized_) {
      const GptqLayout layout = weight.gptq_layout();
      if (layout.format != format_) format_ = GptqFormat::gptq_v2;
      if (32 % layout.bits != 0) (layout.format == GptqFormat::gptq_p ? planar : classic) = &prefix;
      symmetric_ = symmetric_ && is_symmetric(matrix_of(weight), group_count(layout, weight.cols()));
    }
    if (planar != nullptr && classic != nullptr) {
      return refuse(op, "layer ", in_quotes(*classic), " has 3 bits in the classic packing, but layer ",
                    in_quotes(*planar), " needs the folder's format to be gptq_p; convert_gptq() it first");
    }
    if (planar != nullptr) format_ = GptqFormat::gptq_p;
    // GPTQModel loads an asymmetric v1 model only if GPTQModel itself wrote it.
    if (format_ == GptqFormat::gptq && !symmetric_) format_ = GptqFormat::gptq_v2;
    return {};
  }

  // GPTQModel sizes a layer's tensors from the model's N and K, so they are written without padding.
  Status add_tensors(const std::string& prefix, const Operand& weight) {
    const GptqLayout layout = weight.gptq_layout();
    const int64_t n = weight.rows();
    const int64_t k = weight.cols();
    const int64_t groups = group_count(layout, k);
    const bool leaves_v1 = layout.format == GptqFormat::gptq && format_ != GptqFormat::gptq;
    const Result<View> qzeros = leaves_v1 ? true_zeros(weight) : weight.qzeros();
    if (!qzeros.ok()) return qzeros.status();
    // Some loaders do not derive a missing g_idx.
    const Result<View> g_idx = weight.g_idx().present() ? weight.g_idx() : groups_in_order(layout, k);
    if (!g_idx.ok()) return g_idx.status();
    const auto corner = [](const View& v, int64_t rows, int64_t cols) { return v.slice(0, 0, rows).slice(1, 0, cols); };
    tensors.push_back(
        {member(prefix, "qweight"), corner(retyped(weight.data(), DType::i32), packed_words(k, layout.bits), n)});
    tensors.push_back(
        {member(prefix, "qzeros"), corner(retyped(*qzeros, DType::i32), groups, packed_words(n, layout.bits))});
    tensors.push_back({member(prefix, "scales"), corner(weight.scale(), groups, n)});
    tensors.push_back({member(prefix, "g_idx"), g_idx->slice(0, 0, k)});
    return {};
  }

  Result<View> true_zeros(const Operand& weight) {
    const GptqLayout layout = weight.gptq_layout();
    const Result<MutView> zeros = copies_.zeros(DType::i32, weight.qzeros().shape());
    if (!zeros.ok()) return zeros.status();
    for (int64_t group = 0; group < zeros->shape()[0]; ++group) {
      recode_row(matrix_of(weight.qzeros()), zeros_format(layout), matrix_of(*zeros),
                 zeros_format({format_, layout.bits}), group);
    }
    return View(*zeros);
  }

  Result<View> groups_in_order(GptqLayout layout, int64_t length) {
    const Result<MutView> g_idx = copies_.zeros(DType::i32, {length});
    if (!g_idx.ok()) return g_idx.status();
    fill_groups_in_order(layout, *g_idx);
    return View(*g_idx);
  }

  // Fills the config. The commonest bits and group size are its default, and other layers get an override by exact
  // name, which still works after a tool has sorted the keys.
  void describe() {
    const auto sizes_of = [](const Operand& w) { return std::pair(w.gptq_layout().bits, w.gptq_layout().group_size); };
    std::map<std::pair<int, int64_t>, int64_t> counts;
    for (const auto& each : quantized_) ++counts[sizes_of(each.second)];
    const auto rarer = [](const auto& a, const auto& b) { return a.second < b.second; };
    const std::pair<int, int64_t> usual = std::max_element(counts.begin(), counts.end(), rarer)->first;
    bool scattered = false;
    for (const auto& [prefix, weight] : quantized_) {
      scattered = scattered || gptq_tensors(weight).scattered;
      if (sizes_of(weight) == usual) continue;
      Json& entry = config["dynamic"]["+:" + exact_pattern(prefix)];
      entry["bits"] = weight.gptq_layout().bits;
      entry["group_size"] = weight.gptq_layout().group_size;
    }
    config["bits"] = usual.first;
    config["group_size"] = usual.second;
    config["sym"] = symmetric_;
    config["desc_act"] = scattered;
    config["lm_head"] = quantized_.count("lm_head") != 0;
    config["pack_dtype"] = "int32";
    for (const char* key : {"method", "quant_method"}) config[key] = "gptq";
    for (const char* key : {"format", "checkpoint_format"}) config[key] = name(format_);
  }

  // GPTQModel takes each linear layer of a block for quantized, unless the config says otherwise.
  Status exclude_dense_layers() {
    for (const io::NamedView& each : tensors) {
      if (!ends_with(each.name, ".weight")) continue;
      const std::string prefix = each.name.substr(0, each.name.rfind('.'));
      if (quantized_.count(prefix) != 0) {
        return refuse(op, "layer ", in_quotes(prefix), " is given twice: quantized, and as ", in_quotes(each.name));
      }
      if (each.view.rank() == 2 && is_in_block(each.name)) {
        config["dynamic"]["-:" + exact_pattern(prefix)] = Json::object();
      }
    }
    return {};
  }

  std::map<std::string, Operand> quantized_;
  GptqFormat format_ = GptqFormat::gptq;
  bool symmetric_ = true;
  std::vector<std::size_t> conv1d_named_;  // indices into tensors
  Copies copies_;
};

}  // namespace detail
}  // namespace scant
