#include "works/common.hpp"

#include <algorithm>
#include <cstring>

#include "harness/machine.hpp"

namespace bench {
namespace {

int64_t padded_bytes(scant::DType dtype, const scant::Dims& shape) {
  return (shape[0] * shape[1] * scant::size_of(dtype) + 63) / 64 * 64;
}

scant::Operand band_of(const scant::Operand& w, int64_t begin, int64_t end) {
  const scant::View data = w.data().slice(0, begin, end);
  scant::View scale = w.scale();
  switch (w.layout().scaling) {
    case scant::Scaling::none: return data;
    case scant::Scaling::tensor: break;
    case scant::Scaling::block_128x128: scale = scale.slice(0, begin / 128, begin / 128 + 1); break;
    default: scale = scale.slice(0, begin, std::min(begin + band_rows, scale.shape()[0]));  // with a swizzle's padding
  }
  return checked(scant::scaled(w.layout(), data, scale, w.global_scale()));
}

}  // namespace

std::vector<Shape> cross(const std::vector<int64_t>& ms, const std::vector<std::pair<int64_t, int64_t>>& weights) {
  std::vector<Shape> shapes;
  for (const int64_t m : ms) {
    for (const auto& [n, k] : weights) shapes.push_back({m, n, k});
  }
  return shapes;
}

std::vector<Shape> target_shapes(const std::vector<int64_t>& ms) {
  return cross(ms, {{4096, 4096}, {11008, 4096}, {4096, 11008}});
}

std::vector<Shape> odd_shapes(const std::vector<int64_t>& ms) {
  return cross(ms, {{768, 768}, {2880, 2880}, {4097, 4128}, {50257, 768}, {64, 16384}});
}

std::vector<Shape> matmul_sweep_shapes() {
  std::vector<Shape> shapes = cross({1, 2, 3, 4, 5, 6, 8, 9, 12, 16, 17, 24, 32, 33, 64, 128, 2048}, {{4096, 4096}});
  for (const Shape& shape : odd_shapes({1, 16, 512})) shapes.push_back(shape);
  return shapes;
}

Block::Block(scant::Layout layout, const Shape& shape)
    : layout_(layout),
      storage_(checked(scant::storage(layout, shape.n, shape.k))),
      scale_at_(padded_bytes(storage_.data_dtype, storage_.data_shape)),
      global_scale_at_(scale_at_ + padded_bytes(storage_.scale_dtype, storage_.scale_shape)),
      bytes_(global_scale_at_ + int64_t{sizeof(float)}) {}

scant::QuantizeOutputs Block::outputs(uint8_t* block) const {
  scant::QuantizeOutputs out{scant::view(block, storage_.data_dtype, storage_.data_shape),
                             scant::view(block + scale_at_, storage_.scale_dtype, storage_.scale_shape)};
  if (layout_.scaling == scant::Scaling::block_1x16) {
    out.global_scale = scant::view(block + global_scale_at_, scant::DType::f32, {1});
  }
  return out;
}

scant::Operand Block::operand(uint8_t* block) const {
  const scant::QuantizeOutputs parts = outputs(block);
  return checked(scant::scaled(layout_, parts.data, parts.scale, parts.global_scale));
}

Band bands_of(const scant::Operand& w) {
  return [w](int64_t begin, int64_t end) {
    std::vector<float> band(static_cast<std::size_t>((end - begin) * w.cols()));
    check(scant::dequantize(context(), band_of(w, begin, end), scant::view(band, {end - begin, w.cols()}),
                            {"reference"}));
    return band;
  };
}

void transpose(const scant::View& from, void* to) {
  constexpr int64_t band = 64;
  const int64_t rows = from.shape()[0];
  const int64_t cols = from.shape()[1];
  const int64_t size = scant::size_of(from.dtype());
  for (int64_t first = 0; first < rows; first += band) {
    for (int64_t col = 0; col < cols; ++col) {
      for (int64_t row = first; row < std::min(first + band, rows); ++row) {
        std::memcpy(static_cast<uint8_t*>(to) + (col * rows + row) * size,
                    static_cast<const uint8_t*>(from.data()) + (row * cols + col) * size,
                    static_cast<std::size_t>(size));
      }
    }
  }
}

}  // namespace bench
