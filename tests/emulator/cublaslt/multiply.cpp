// Every conversion is NVIDIA's own, from the toolkit's headers.
#include "emulator/cublaslt/multiply.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "emulator/cublaslt/refusal.hpp"
#include "emulator/cublaslt/scales.hpp"

namespace scant::test::cublaslt {
namespace {

template <class T>
T element(const void* data, int64_t i) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const T*>(data) + i, sizeof value);
  return value;
}

template <class T>
void set_element(void* data, int64_t i, T value) {
  std::memcpy(static_cast<char*>(data) + i * int64_t{sizeof value}, &value, sizeof value);
}

template <class Narrow, size_t codes = 256>
float value_of(int code) {
  static const auto values = [] {
    std::array<float, codes> table{};
    for (size_t i = 0; i < codes; ++i) {
      Narrow number;
      number.__x = static_cast<uint8_t>(i);
      table[i] = static_cast<float>(number);
    }
    return table;
  }();
  return values[static_cast<size_t>(code)];
}

float load(cudaDataType type, const void* data, int64_t i) {
  switch (type) {
    case CUDA_R_32F: return element<float>(data, i);
    case CUDA_R_16F: return __half2float(element<__half>(data, i));
    case CUDA_R_16BF: return __bfloat162float(element<__nv_bfloat16>(data, i));
    case CUDA_R_8F_E4M3: return value_of<__nv_fp8_e4m3>(element<uint8_t>(data, i));
    case CUDA_R_8F_E5M2: return value_of<__nv_fp8_e5m2>(element<uint8_t>(data, i));
    default: return value_of<__nv_fp4_e2m1, 16>((element<uint8_t>(data, i / 2) >> (i % 2 * 4)) & 15);
  }
}

void store(cudaDataType type, void* data, int64_t i, double value) {
  switch (type) {
    case CUDA_R_16F: return set_element(data, i, __double2half(value));
    case CUDA_R_16BF: return set_element(data, i, __double2bfloat16(value));
    default: return set_element(data, i, static_cast<float>(value));
  }
}

float load_scale(const Factor& x, int64_t i) {
  if (x.scale == nullptr) return 1;
  switch (x.mode) {
    case vec16: return std::fabs(load(CUDA_R_8F_E4M3, x.scale, i));
    case vec32: return value_of<__nv_fp8_e8m0>(element<uint8_t>(x.scale, i));
    default: return element<float>(x.scale, i);
  }
}

void check_padding(const Factor& x) {
  const ScaleLayout layout(x);
  if (!layout.tiled()) return;
  for (int64_t outer = 0; outer < layout.padded_outers(); ++outer) {
    for (int64_t inner = outer < x.outer() ? layout.inners() : 0; inner < layout.padded_inners(); ++inner) {
      const int64_t i = layout.index(outer, inner);
      require(element<uint8_t>(x.scale, i) == 0, undefined, "byte ", i, " of the scale of ", x.name,
              " is padding, but not zero");
    }
  }
}

// Both with k contiguous.
struct Decoded {
  std::vector<double> values, scales;
};

Decoded decode(const Factor& x, const void* data) {
  check_padding(x);
  const ScaleLayout layout(x);
  const int64_t k = x.inner(), blocks = layout.inners();
  const int64_t outer_step = x.k_contiguous ? x.ld : 1, inner_step = x.k_contiguous ? 1 : x.ld;
  Decoded decoded{std::vector<double>(static_cast<size_t>(x.outer() * k)),
                  std::vector<double>(static_cast<size_t>(x.outer() * blocks))};
  double *value = decoded.values.data(), *scale = decoded.scales.data();
  for (int64_t outer = 0; outer < x.outer(); ++outer) {
    for (int64_t l = 0; l < k; ++l) *value++ = load(x.type, data, outer * outer_step + l * inner_step);
    for (int64_t inner = 0; inner < blocks; ++inner) *scale++ = load_scale(x, layout.index(outer, inner));
  }
  return decoded;
}

// Four sums, so that an addition need not wait for the one before.
double dot(const double* x, const double* y, int64_t count) {
  double s0 = 0, s1 = 0, s2 = 0, s3 = 0;
  int64_t l = 0;
  for (; l + 4 <= count; l += 4) {
    s0 += x[l] * y[l];
    s1 += x[l + 1] * y[l + 1];
    s2 += x[l + 2] * y[l + 2];
    s3 += x[l + 3] * y[l + 3];
  }
  for (; l < count; ++l) s0 += x[l] * y[l];
  return (s0 + s2) + (s1 + s3);
}

}  // namespace

void multiply(const Problem& p, const Buffers& buffers, float alpha, float beta) {
  const Decoded a = decode(p.a, buffers.a), b = decode(p.b, buffers.b);
  const ScaleLayout layout(p.a);  // modes that pair cut k alike
  const int64_t k = p.k(), block = layout.block(), blocks = layout.inners();
  for (int64_t j = 0; j < p.n(); ++j) {
    const double *y = b.values.data() + j * k, *y_scales = b.scales.data() + j * blocks;
    for (int64_t i = 0; i < p.m(); ++i) {
      const double *x = a.values.data() + i * k, *x_scales = a.scales.data() + i * blocks;
      double sum = 0;
      for (int64_t inner = 0, l = 0; inner < blocks; ++inner, l += block) {
        sum += x_scales[inner] * y_scales[inner] * dot(x + l, y + l, std::min(block, k - l));
      }
      sum *= alpha;
      if (beta != 0) sum += double{beta} * load(p.c.type, buffers.c, i + j * p.c.ld);
      if (p.has_bias) sum += load(p.bias_type, p.bias, i);
      if (p.has_gelu) sum *= (1 + std::tanh(0.7978845608028654 * (sum + 0.044715 * sum * sum * sum))) / 2;
      store(p.d.type, buffers.d, i + j * p.d.ld, sum);
    }
  }
}

}  // namespace scant::test::cublaslt
