// Products that could fall off the fast path, each against its fast neighbour among our own.
#include <algorithm>

#include "works/common.hpp"
#include "works/formats.hpp"

namespace bench {
namespace {

constexpr double near_ratio = 1 / 1.1;
constexpr double far_ratio = 1 / 3.0;
constexpr Shape large_layer{0, 6144, 2560};

// The work's peer is `neighbour`, which several works may share.
void add_cliff(Catalog& catalog, const Side& ours, const Side& neighbour, const std::vector<Shape>& shapes,
               double ratio) {
  const auto is_same = [&](const Side& peer) { return peer.name == neighbour.name; };
  if (std::none_of(catalog.peers.begin(), catalog.peers.end(), is_same)) catalog.peers.push_back(neighbour);
  const auto rivals = [ratio, name = neighbour.name](const Shape& /*shape*/) { return Rivals{{name}, {}, {ratio}}; };
  catalog.works.push_back({ours, shapes, cross({1, 16, 512}, {{4096, 4096}}), rivals, max_matmul_error});
}

// The same shape in the format `fast`, with the default options.
void add_variant(Catalog& catalog, const std::string& name, const Format& format, const Format& fast,
                 double repacked_ratio, const scant::MatmulOptions& options = {}) {
  for (const Place place : places) {
    add_cliff(catalog, matmul_side(name, format, place, options), matmul_side("scant-" + fast.name, fast, place),
              cross({1, 16}, {{2048, 2048}}), place == Place::repacked ? repacked_ratio : far_ratio);
  }
}

void add_variant(Catalog& catalog, const Format& format, const Format& fast, double repacked_ratio) {
  add_variant(catalog, format.name, format, fast, repacked_ratio);
}

// A large layer, whatever the row's shape. The times of the two sides count for each weight.
Side large_side(const Format& format, Place place) {
  const Side side = matmul_side("scant-large-" + format.name, format, place);
  return {side.name, [side](const Shape& shape) {
            const Shape large{shape.m, large_layer.n, large_layer.k};
            std::optional<Trial> trial = side.prepare(large);
            if (trial) trial->size = large.flops() / shape.flops();
            return trial;
          }};
}

void add_small_layers(Catalog& catalog, const Format& format) {
  // SmolLM2-135M's layers, and tall ones with very short rows.
  const std::vector<Shape> small = cross({1, 16, 512}, {{1536, 576}, {576, 576}, {192, 576}, {576, 1536}});
  const std::vector<Shape> short_rows = cross({1}, {{65536, 64}, {21504, 192}, {7168, 576}});
  for (const Place place : places) {
    const Side large = large_side(format, place);
    add_cliff(catalog, matmul_side(format.name + "-small", format, place), large, small,
              place == Place::repacked ? 0.8 : far_ratio);
    add_cliff(catalog, matmul_side(format.name + "-short-k", format, place), large, short_rows, far_ratio);
  }
}

void add_cliff_works(Catalog& catalog) {
  scant::MatmulOptions exact;
  exact.full_precision = true;

  const std::pair<std::string, scant::Layout> layouts[] = {{"nvfp4", scant::nvfp4},
                                                           {"mxfp4", scant::mxfp4},
                                                           {"fp8-row", scant::fp8_per_row},
                                                           {"int8-row", scant::int8_per_row}};
  for (const auto& [name, layout] : layouts) {
    const Format fast = scaled_format(name, layout);
    add_variant(catalog, scaled_format(name + "-kn", layout, Variant::transposed), fast, near_ratio);
    add_variant(catalog, scaled_format(name + "-spiky", layout, Variant::spiky), fast, far_ratio);
    add_variant(catalog, name + "-full-precision", fast, fast, far_ratio, exact);
    add_small_layers(catalog, fast);
  }
  add_variant(catalog, scaled_format("int8-g16", scant::int8_per_group(16)),
              scaled_format("int8-g128", scant::int8_per_group(128)), far_ratio);

  constexpr scant::GptqLayout four_bits{scant::GptqFormat::gptq_p, 4, 128};
  const Format gptq4 = gptq_format("gptq4", four_bits);
  add_variant(catalog, gptq_format("gptq4-act-order", four_bits, true), gptq4, near_ratio);
  add_variant(catalog, gptq_format("gptq4-g16", {four_bits.format, 4, 16}), gptq4, far_ratio);
  add_variant(catalog, "gptq4-full-precision", gptq4, gptq4, far_ratio, exact);
  add_small_layers(catalog, gptq4);
}

const Registration cliffs_registration(add_cliff_works);

}  // namespace
}  // namespace bench
