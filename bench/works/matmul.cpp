// Products against the peers. "-a8" in a name asks for int8 activations, and "-kn" stores the weight as [K, N].
#include "works/common.hpp"
#include "works/formats.hpp"

namespace bench {
namespace {

using Patterns = std::vector<std::string>;

// The peers' types of about this many bits. With f32 activations PyTorch's int4 is tens of times slower.
Patterns integer_peers(int bits) {
  const std::string width = std::to_string(bits);
  return {"ik-q" + width + "_*", "ik-iq" + width + "_*", "ggml-q" + width + "_*", "torch-int" + width + "-bf16",
          "onednn-int" + width + "-*"};
}

// No peer has FP8 weights. With few rows 8-bit integers read as many bytes; with many, dense arithmetic may be faster.
Patterns byte_peers(const Shape& shape) {
  if (!is_cold(shape)) return {"ik-q8_*", "ggml-q8_*", "torch-f32", "torch-bf16"};
  return {"ik-q8_*", "ggml-q8_*", "torch-int8-*"};
}

// The read bandwidth for cold weights, and the peaks of arithmetic for more than one row.
Patterns matmul_limits(const Shape& shape) {
  if (shape.m == 1) return {"limit-read"};
  Patterns limits{"limit-f32", "limit-bf16", "limit-int*"};
  if (is_cold(shape)) limits.emplace_back("limit-read");
  return limits;
}

Target matmul_target(const Shape& shape, double many_rows_ratio) {
  if (shape.m == 1) return {1.25, 0.85};
  return {shape.m == 16 || shape.m == 512 ? many_rows_ratio : 0};
}

struct Product {
  Format format;
  std::function<Patterns(const Shape&)> peers;
};

Product against(const Format& format, const Patterns& peers) {
  return {format, [peers](const Shape& /*shape*/) { return peers; }};
}

// A work and its twin in place, which has no target of its own.
void add_twins(Catalog& catalog, const Product& product, const std::string& name, const scant::MatmulOptions& options,
               double ratio, double max_error) {
  for (const Place place : places) {
    const bool has_target = place == Place::repacked && ratio != 0;
    const auto rivals = [=, peers = product.peers](const Shape& shape) {
      return Rivals{peers(shape), matmul_limits(shape), has_target ? matmul_target(shape, ratio) : Target()};
    };
    catalog.works.push_back({matmul_side(name, product.format, place, options),
                             has_target ? target_shapes({1, 16, 512}) : std::vector<Shape>(), matmul_sweep_shapes(),
                             rivals, max_error});
  }
}

void add_default(Catalog& catalog, const Product& product, double ratio = 1) {
  add_twins(catalog, product, product.format.name, {}, ratio, max_matmul_error);
}

void add_with_int8(Catalog& catalog, const Product& product, int bits) {
  add_default(catalog, product);
  scant::MatmulOptions options;
  options.activations = scant::Activations::int8;
  add_twins(catalog, product, product.format.name + "-a8", options, bits <= 4 ? 1.3 : 1.1, 0.03);
}

void add_scaled(Catalog& catalog) {
  // ik_llama.cpp has no NVFP4, and ggml's is slow, so their MXFP4 counts for it too.
  const Patterns nvfp4_peers{"ik-mxfp4*", "ggml-??fp4*"};
  const scant::Layout swizzled = scant::nvfp4.with(scant::Swizzle::tile_32_4_4).with(scant::Nibbles::high_first);
  const Product nvfp4 = against(scaled_format("nvfp4", scant::nvfp4), nvfp4_peers);
  const Product fp8{scaled_format("fp8-row", scant::fp8_per_row), byte_peers};
  add_with_int8(catalog, nvfp4, 4);
  add_default(catalog, against(scaled_format("nvfp4-swizzled", swizzled), nvfp4_peers));
  add_with_int8(catalog, against(scaled_format("mxfp4", scant::mxfp4), {"ik-mxfp4*", "ggml-mxfp4*"}), 4);
  add_default(catalog, fp8);
  add_default(catalog, {scaled_format("fp8-128x128", scant::fp8_128x128), byte_peers});
  add_default(catalog, {scaled_format("mxfp8", scant::mxfp8), byte_peers});
  add_with_int8(catalog, {scaled_format("int8-row", scant::int8_per_row), byte_peers}, 8);
  add_with_int8(catalog, {scaled_format("int8-g128", scant::int8_per_group(128)), byte_peers}, 8);

  // Here the error is nearly all the rounding of the activations.
  scant::MatmulOptions both;
  both.quantize_activations = true;
  add_twins(catalog, fp8, "fp8-x-fp8", both, 0, 0.05);
  add_twins(catalog, nvfp4, "nvfp4-x-nvfp4", both, 0, 0.2);
}

void add_gptq(Catalog& catalog) {
  const auto add = [&](const std::string& suffix, scant::GptqLayout layout) {
    const Format format = gptq_format("gptq" + std::to_string(layout.bits) + suffix, layout);
    add_with_int8(catalog, layout.bits >= 7 ? Product{format, byte_peers} : against(format, integer_peers(layout.bits)),
                  layout.bits);
  };
  for (int bits = 2; bits <= 8; ++bits) add("", {scant::GptqFormat::gptq_p, bits, 128});
  add("-classic", {scant::GptqFormat::gptq, 3, 128});
  add("-g64", {scant::GptqFormat::gptq_p, 4, 64});
  add("-g32", {scant::GptqFormat::gptq_p, 4, 32});
}

// The peers keep [N, K] for both orders, which shows what the other order costs us.
void add_dense(Catalog& catalog) {
  for (const bool transposed : {false, true}) {
    const std::string suffix = transposed ? "-kn" : "";
    add_default(catalog, against(dense_format<scant::BF16>("bf16" + suffix, transposed), {"torch-f32", "torch-bf16"}),
                0);
    add_default(catalog, against(dense_format<float>("f32" + suffix, transposed), {"torch-f32"}), 0);
  }
}

void add_matmul_works(Catalog& catalog) {
  add_scaled(catalog);
  add_gptq(catalog);
  add_dense(catalog);
}

const Registration matmul_registration(add_matmul_works);

}  // namespace
}  // namespace bench
