// From the tensors under a prefix to an operand, its bias and its input scale.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "scant/io/checkpoint/dialects/gpt_oss.hpp"
#include "scant/io/checkpoint/float_reader.hpp"
#include "scant/io/checkpoint/gptq_reader.hpp"
#include "scant/io/checkpoint/integer_reader.hpp"
#include "scant/io/checkpoint/layer.hpp"
#include "scant/io/checkpoint/markers.hpp"
#include "scant/io/checkpoint/stacks.hpp"

namespace scant::detail {

class LayerReader {
 public:
  LayerReader(const Shards& shards, const Markers& markers, const std::string& prefix, const io::LayerOptions& options)
      : shards_(shards), markers_(markers), options_(options), members_(shards, prefix) {}

  Result<LayerState> read_layer() {
    if (options_.nibbles) SCANT_DETAIL_TRY(check_known("layer", *options_.nibbles));
    if (options_.swizzle) SCANT_DETAIL_TRY(check_known("layer", *options_.swizzle));
    SCANT_DETAIL_TRY(read_weight());
    const Format format = format_of(layer_.weight);
    if (options_.transposed && !input_first_ && format.has_scales() && !format.transposed) {
      return members_.problem(StatusCode::invalid_argument, "is quantized, but LayerOptions::transposed is for dense");
    }
    SCANT_DETAIL_TRY(markers_.transforms().check(shards_, members_, format.has_scales()));
    SCANT_DETAIL_TRY(crop());
    if (gptq_) SCANT_DETAIL_TRY(gptq_->check_zero_points(layer_.weight.rows()));
    if (shards_.partial() && (format.has_scales() || !layer_.bias.present())) {
      return members_.problem(StatusCode::invalid_file, "another shard may hold its bias or other parts, and no index ",
                              "says so; put the model's index beside this file, or take the parts from tensor()");
    }
    return std::move(layer_);
  }

 private:
  Status read_weight() {
    Member weight;
    SCANT_DETAIL_TRY(members_.take_codes(weight));
    if (weight.name == "compressed") {
      return members_.problem(StatusCode::unsupported,
                              "is stored under compressed-tensors' sparsity_config, which scant ",
                              "does not read; decompress the model first");
    }
    SCANT_DETAIL_TRY(members_.take({"bias"}, bias_));
    if (weight.name == "blocks") return set_weight(read_gpt_oss_blocks(members_, weight, options_));
    if (weight.name == "qweight") return read_gptq(weight);
    const DType dtype = weight.view.dtype();
    const bool dense = is_wide(dtype) && weight.name == "weight";
    const bool packed = (dtype == DType::i32 || dtype == DType::u32) && weight.name == "weight_packed";
    if (!dense && !packed && dtype != DType::u8 && dtype != DType::i8 && !is_fp8(dtype)) {
      return members_.problem(StatusCode::unsupported, weight, " is not f32, f16, bf16, FP8, FP4 or int8, and packed ",
                              "integers must be named qweight or weight_packed; tensor() gives the parts as stored");
    }
    SCANT_DETAIL_TRY(find_orientation(weight));
    const Result<Json> comfy = markers_.comfy_marker(shards_, members_);
    if (!comfy.ok()) return comfy.status();
    if (!dense) return read_quantized(weight, *comfy);
    if (is_comfy_rotated(*comfy)) return members_.unreadable(weight, comfy_scheme(*comfy).marker);
    if (weight.view.rank() == 2) input_first_ = options_.transposed || is_conv1d(weight, markers_.conv1d());
    layer_.weight = input_first_ ? weight.view.transposed() : weight.view;
    SCANT_DETAIL_TRY(read_input_scale(layer_.weight.experts()));
    return members_.check_rest(false);
  }

  // Sets input_first_ for a stack, and refuses what is neither that nor a matrix.
  Status find_orientation(Member& weight) {
    const std::string& prefix = members_.prefix();
    const Architecture& model = markers_.architecture();
    if (weight.view.rank() == 2)
      return is_flat_stack_name(prefix) && shards_.contains(prefix) ? unflatten(weight) : Status();
    const std::optional<bool> stated = options_.transposed ? true : options_.input_first;
    if (weight.view.rank() != 3 || (!options_.input_first && !is_stack(shards_, model, prefix, weight.view))) {
      return members_.problem(StatusCode::unsupported, weight,
                              " is no matrix [N, K] and no known stack of experts; for ",
                              "a stack set LayerOptions::input_first, or else take it from tensor()");
    }
    if (weight.view.size() == 0) return members_.problem(StatusCode::invalid_file, weight, " is empty");
    const std::optional<StoredMatrix> stored = stored_matrix(shards_, prefix);
    if (!stored) return {};  // IntegerReader refuses its weight_shape
    const std::optional<bool> found =
        stated ? stated : is_input_first(shards_, model, prefix, weight, *stored, bias_.view);
    if (!found) {
      return members_.problem(StatusCode::invalid_argument, weight, " may be [experts, N, K] or [experts, K, N], and ",
                              "neither the shapes nor a known model_type tell; put the model's config.json beside the ",
                              "file, or set LayerOptions::input_first");
    }
    input_first_ = *found;
    if (stored->packed_axis < 0 || stored->packed_axis == (input_first_ ? 0 : 1)) return {};
    return along_outputs(weight);
  }

  // DBRX's w1 and v1 are [experts * N, K], and its w2 is [experts * K, N].
  Status unflatten(Member& weight) {
    const Architecture& model = markers_.architecture();
    const Dims shape = weight.view.shape();
    const int64_t experts = model.dbrx && model.expert_counts.size() == 1 ? *model.expert_counts.begin() : 0;
    if (experts == 0 || weight.view.size() == 0 || shape[0] % experts != 0 || !is_wide(weight.view.dtype())) {
      return members_.problem(StatusCode::unsupported, weight, " holds all experts as DBRX does, so it must be dense, ",
                              "and needs a config.json whose moe_num_experts divides its rows");
    }
    weight.view = weight.view.reshaped({experts, shape[0] / experts, shape[1]});
    input_first_ = last_part(members_.prefix()) == "w2";
    return {};
  }

  // Whether the weight is stored as [K, N]. The configs' answer, `expected`, counts only if the shapes cannot tell.
  bool is_conv1d(const Member& weight, bool expected) const {
    if (!is_conv1d_name(members_.prefix()) || weight.view.rank() != 2) return false;
    return shapes_say_transposed(shards_, members_.prefix(), weight.view.dtype()).value_or(expected);
  }

  Status read_gptq(const Member& qweight) {
    row_padding_ = block_codes;
    if (!options_.rows) options_.rows = markers_.logical_size(members_.prefix(), 0);
    if (!options_.cols) options_.cols = markers_.logical_size(members_.prefix(), 1);
    return set_weight(gptq_.emplace(markers_.gptq_config(), members_, qweight, layer_.copies).read_weight());
  }

  Status read_quantized(const Member& codes, const Json& comfy) {
    Result<Scheme> scheme = markers_.scheme_of(shards_, members_, codes, comfy);
    if (!scheme.ok()) return scheme.status();
    QuantizedMembers parts{codes};
    SCANT_DETAIL_TRY(take_scale(members_, parts.scale));
    // transformers keeps DeepSeek-V4's pairs of FP4 codes as i8.
    const bool bytes = codes.view.dtype() == DType::u8 || codes.view.dtype() == DType::i8;
    if (bytes && !scheme->fp4_beside.empty()) scheme->layouts = scheme->fp4_beside;
    const auto is_fp4 = [](Layout each) { return format_of(each).family == Family::fp4; };
    if (bytes && scheme->integers.empty() && std::all_of(scheme->layouts.begin(), scheme->layouts.end(), is_fp4)) {
      parts.codes.view = retyped(codes.view, DType::u8);
    }
    const bool integers = parts.is_packed() || parts.codes.view.dtype() == DType::i8;
    if (integers ? scheme->integers.empty() : scheme->layouts.empty())
      return members_.unreadable(codes, scheme->marker);
    // Some tools divide by a scalar of this name.
    if (scheme->marker.empty() && parts.scale.name == "scale" && parts.scale.view.rank() < 2 && !parts.is_stack()) {
      return needs_config(parts.scale, " may multiply or divide");
    }
    return integers ? read_integers(*scheme, parts) : read_floats(*scheme, parts);
  }

  Status read_floats(Scheme& scheme, QuantizedMembers& parts) {
    if (scheme.needs != nullptr && !members_.has(scheme.needs)) return members_.missing("", scheme.needs);
    // Only compressed-tensors and its followers write this name, so it is a marker in itself.
    if (parts.codes.name == "weight_packed") {
      scheme.nibbles = scheme.nibbles.value_or(Nibbles::low_first);
      scheme.swizzle = scheme.swizzle.value_or(Swizzle::none);
    }
    if (parts.scale.name == "SCB") return members_.unreadable(parts.codes, "bitsandbytes' SCB");
    if (options_.nibbles) scheme.nibbles = options_.nibbles;
    if (options_.swizzle) scheme.swizzle = options_.swizzle;
    row_padding_ = scheme.row_padding;
    SCANT_DETAIL_TRY(members_.take({"weight_scale_2", "weight_global_scale", "per_tensor_scale"}, parts.global_scale));
    SCANT_DETAIL_TRY(read_input_scale(parts.is_stack() ? parts.codes.view.shape()[0] : 0));
    SCANT_DETAIL_TRY(members_.check_rest(true));
    SCANT_DETAIL_TRY(orient(scheme, parts));

    const bool may_omit = !shards_.partial() && parts.codes.name != "weight_packed";
    SCANT_DETAIL_TRY(set_weight(FloatReader(members_, scheme, parts, layer_.copies).read_weight(may_omit)));
    const Layout layout = layer_.weight.layout();
    if (input_first_ && layout.swizzle != Swizzle::none) return along_outputs(parts.codes);
    // GPTQModel quantizes the transpose of a Conv1D's weight, as do all who pack FP4. Others leave it as it lies.
    if (!is_fp8(layout.format) || !is_conv1d(parts.codes, markers_.conv1d() && !scheme.inverse_scales)) return {};
    if (layout.scaling != Scaling::tensor) {
      return members_.problem(StatusCode::unsupported, parts.codes,
                              " is a Conv1D's, stored as [K, N], which scant reads ",
                              "only under one scale; tensor() gives the parts as stored");
    }
    input_first_ = true;
    return set_weight(scaled(layout, parts.codes.view.transposed(), layer_.weight.scale()));
  }

  // x stays dense beside integer weights, so their input_scale and input_zero_point have no use.
  Status read_integers(const Scheme& scheme, QuantizedMembers& parts) {
    if (scheme.marker.empty()) {
      if (parts.is_packed()) return needs_config(parts.codes, " may have any width");
      if (ends_with(parts.scale.name, "_inv")) return needs_config(parts.scale, " may multiply or divide");
      if (parts.scale.name == "weight_scale" && may_be_chatglm_int4(parts.codes.view, parts.scale.view)) {
        return needs_config(parts.codes, " looks like ChatGLM's pairs of int4");
      }
    }
    Member unused;
    SCANT_DETAIL_TRY(members_.take({"weight_zero_point", "zero_point"}, parts.zero_point));
    SCANT_DETAIL_TRY(members_.take({"weight_g_idx", "g_idx"}, parts.g_idx));
    SCANT_DETAIL_TRY(members_.take({"input_zero_point", "act_quant_zero_point"}, unused));
    SCANT_DETAIL_TRY(take_shape(members_, parts.shape));
    SCANT_DETAIL_TRY(read_input_scale(parts.is_stack() ? parts.codes.view.shape()[0] : 0));
    layer_.input_scale = {};
    SCANT_DETAIL_TRY(members_.check_rest(true));
    // bitsandbytes turns a Conv1D into a linear layer.
    input_first_ = input_first_ || is_conv1d(parts.codes, markers_.conv1d() && parts.scale.name != "SCB");
    if (input_first_ && (parts.is_packed() || parts.g_idx.view.present())) return along_outputs(parts.codes);
    SCANT_DETAIL_TRY(orient(scheme, parts));
    return set_weight(IntegerReader(members_, scheme, parts, layer_.copies).read_weight());
  }

  Status orient(const Scheme& scheme, QuantizedMembers& parts) {
    for (Member* part : {&parts.scale, &parts.zero_point}) {
      if (parts.is_stack()) SCANT_DETAIL_TRY(spread_over_experts(members_, parts.codes.view.shape()[0], *part));
    }
    return input_first_ ? turn_outputs_first(members_, scheme, parts, layer_.copies) : Status();
  }

  Status read_input_scale(int64_t experts) {
    Member given;
    SCANT_DETAIL_TRY(members_.take({"input_scale", "input_global_scale", "scale_input", "activation_scale",
                                    "qscale_act", "input_scale_2", "act_per_tensor_scale", "act_quant_scale"},
                                   given));
    const Result<View> factor = scalar_factor(members_, given, experts, layer_.copies);
    if (!factor.ok()) return factor.status();
    layer_.input_scale = experts > 1 && factor->size() == 1 ? stack_of(factor->at(0), experts, 0) : *factor;
    return {};
  }

  // Gives the weight and the bias their logical size. Files pad a weight but not its bias, which so records N.
  Status crop() {
    const Operand stored = layer_.weight;
    const View& bias = bias_.view;
    const int axis = stored.experts() != 0 ? 1 : 0;
    int64_t rows = options_.rows.value_or(stored.rows());
    if (bias.present()) {
      const bool shaped = bias.rank() == axis + 1 && (axis == 0 || bias.shape()[0] == stored.experts());
      const int64_t length = shaped ? bias.shape()[axis] : -1;
      if (shaped && !options_.rows && round_up(length, row_padding_) == stored.rows()) rows = length;
      if (!shaped || !is_wide(bias.dtype()) || (length != rows && length != stored.rows())) return wrong_bias(rows);
      layer_.bias = bias.slice(axis, 0, rows);
    }
    if (rows == stored.rows() && !options_.cols) return {};
    const Result<Operand> cropped = stored.cropped(rows, options_.cols.value_or(stored.cols()));
    return cropped.ok() ? set_weight(cropped) : members_.problem(StatusCode::invalid_argument, cropped.message());
  }

  Status wrong_bias(int64_t rows) const {
    const Operand& weight = layer_.weight;
    const bool fits_cols = !format_of(weight).has_scales() && bias_.view.shape() == Dims{weight.cols()};
    return members_.problem(StatusCode::invalid_file, bias_, " must be f32, f16 or bf16 ",
                            weight.experts() != 0 ? Dims{weight.experts(), rows} : Dims{rows},
                            fits_cols ? "; for a weight stored as [K, N], set LayerOptions::transposed"
                                      : "; for a padded weight, set LayerOptions::rows");
  }

  Status set_weight(const Result<Operand>& weight) {
    if (weight.ok()) layer_.weight = *weight;
    return weight.status();
  }

  Status needs_config(const Member& member, const char* doubt) const {
    return members_.problem(StatusCode::unsupported, in_quotes(members_.full_name(member.name)), doubt,
                            ", and no config tells; put the model's config.json beside the file");
  }

  Status along_outputs(const Member& codes) const {
    return members_.problem(StatusCode::unsupported, codes,
                            " is packed or scaled along its outputs, and the kernels need ",
                            "that along the inputs; quantize the weight as [N, K], or take the parts from tensor()");
  }

  const Shards& shards_;
  const Markers& markers_;
  io::LayerOptions options_;
  Members members_;
  Member bias_;
  std::optional<GptqReader> gptq_;
  bool input_first_ = false;  // the file holds [K, N]
  int64_t row_padding_ = 1;
  LayerState layer_;
};

}  // namespace scant::detail
