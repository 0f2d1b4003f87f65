// Layers in each tool's dialect. Their codes and scales vary, so a wrong order or factor changes the values.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "io/files.hpp"
#include "scant/io/checkpoint/checkpoint.hpp"
#include "scant/quant.hpp"
#include "support/contexts.hpp"

namespace scant::test {

using Tensors = std::vector<Stored>;

inline Tensors operator+(Tensors tensors, Stored more) {
  tensors.push_back(std::move(more));
  return tensors;
}

// Every byte is from 0x20 to 0x5A, which is finite and above 0 in each float type.
inline Stored varied(const std::string& name, const std::string& dtype, const std::vector<int64_t>& shape) {
  int64_t count = dtype == "F32" || dtype == "I32" ? 4 : dtype == "BF16" || dtype == "F16" ? 2 : 1;
  for (const int64_t size : shape) count *= size;
  std::string bytes;
  for (int64_t i = 0; i < count; ++i) bytes += static_cast<char>(0x20 + (i * 7 + 3) % 59);
  return {name, dtype, shape, bytes};
}

// `element` throughout.
inline Stored filled_with(const std::string& name, const std::string& dtype, const std::vector<int64_t>& shape,
                          const std::string& element) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  Stored tensor{name, dtype, shape, ""};
  for (int64_t i = 0; i < count; ++i) tensor.bytes += element;
  return tensor;
}

inline Stored f32_tensor(const std::string& name, const std::vector<int64_t>& shape, const std::vector<float>& values) {
  return {name, "F32", shape, f32_bytes(values)};
}

inline Stored comfy_marker(const std::string& json) {
  return {"l.comfy_quant", "U8", {static_cast<int64_t>(json.size())}, json};
}

// [128, 64], where swizzled and plain scales have one shape. ComfyUI and ModelOpt both use these names.
inline Tensors nvfp4_tensors() {
  return {varied("l.weight", "U8", {128, 32}), varied("l.weight_scale", "F8_E4M3", {128, 4}),
          scalar("l.weight_scale_2", 0.25F)};
}

inline std::vector<float> values_of(const Operand& weight) {
  std::vector<float> values(static_cast<size_t>(weight.rows() * weight.cols()));
  const Status status = dequantize(default_context(), weight, view(values, {weight.rows(), weight.cols()}));
  EXPECT_TRUE(status.ok()) << status.message();
  return values;
}

// The layer, or one of its experts, has the value want(n, k) throughout.
template <class Want>
testing::AssertionResult has_weights(const Result<io::Layer>& layer, const Dims& shape, const Want& want,
                                     int64_t expert = -1) {
  if (!layer.ok()) return testing::AssertionFailure() << layer.message();
  const Result<Operand> w = expert < 0 ? layer->weight() : layer->weight().expert(expert);
  if (!w.ok()) return testing::AssertionFailure() << w.message();
  if (Dims{w->rows(), w->cols()} != shape) return testing::AssertionFailure() << to_string({w->rows(), w->cols()});
  int64_t i = 0;
  for (const float got : values_of(*w)) {
    const auto wanted = static_cast<float>(want(i / shape[1], i % shape[1]));
    if (got != wanted) return testing::AssertionFailure() << "value " << i << " is " << got << ", not " << wanted;
    ++i;
  }
  return testing::AssertionSuccess();
}

class WithLayer : public InScratchFolder {
 protected:
  void configure(const std::string& quantization) const {
    put("config.json", R"({"quantization_config":)" + quantization + "}");
  }

  // The checkpoint is gone on return, so every test also shows that a layer keeps its file mapped.
  Result<io::Layer> load(const Tensors& tensors, const io::LayerOptions& options = {}, const std::string& metadata = "",
                         const std::string& prefix = "l") const {
    const auto checkpoint = io::Checkpoint::open(put("model.safetensors", file_of(tensors, metadata, 1)));
    if (!checkpoint.ok()) return checkpoint.status();
    return checkpoint->layer(prefix, options);
  }
};

}  // namespace scant::test
