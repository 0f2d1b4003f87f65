// The tables over format families on CUDA. Each is a switch with no default, so the compiler names those that lack one.
#pragma once

#include <optional>

#include "scant/cuda/formats/dense.cuh"
#include "scant/cuda/formats/fp4_records.cuh"
#include "scant/cuda/formats/fp8.cuh"
#include "scant/cuda/formats/gptq_in_place.hpp"
#include "scant/cuda/formats/gptq_records.cuh"
#include "scant/cuda/formats/integer.cuh"
#include "scant/cuda/formats/staging.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

inline constexpr uint32_t decoded_families =
    features_of({Family::dense, Family::fp8, Family::fp4, Family::integer, Family::gptq});

// Calls visit(codec) for a format whose codes lie along K in bytes. A codec converts without scales, and provides:
//   bits      4 or 8
//   has_nan   whether some code is a NaN
//   decode()  code i of a word, as a float
//   encode()  the nearest codes of a fragment, from the first byte on
template <class Visit>
SCANT_DETAIL_DEVICE void with_codec(const Format& format, const Visit& visit) {
  switch (format.family) {
    case Family::fp8: return format.element == DType::e4m3 ? visit(Fp8Codec<true>{}) : visit(Fp8Codec<false>{});
    case Family::fp4: return visit(Fp4Codec{});
    case Family::integer: return visit(Int8Codec{});
    case Family::dense:
    case Family::gptq: return;
  }
}

// The values from (r, k) on without their scales, in a matrix that is dense or has a codec. k is a multiple of 16, and
// past the matrix's edges the values are 0.
SCANT_DETAIL_DEVICE Fragment<> load_codes(const Matrix& m, int64_t r, int64_t k) {
  if (m.format.family == Family::dense) return load_dense(m, r, k);
  Fragment<> values{};
  const int count = values_inside<fragment_length>(m, r, k);
  if (count == 0) return values;
  Packed<1, 16> raw;
  if (m.format.bits == 8) {
    raw.read(m.at(r, k), m.col_step, count);
  } else {
    Packed<1, 8> pairs;
    pairs.read(m.at(r, k), m.col_step, (count + 1) / 2);
    raw = {{pairs.at[0], pairs.at[1]}};
  }
  with_codec(m.format, [&](auto codec) {
    constexpr int per_word = 32 / decltype(codec)::bits;
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < fragment_length; ++i) {
      if (per_word == 4 || i < count) values.at[i] = codec.decode(raw.at[i / per_word], i % per_word, m.format);
    }
  });
  return values;
}

// The inverse, for a matrix that has a codec. With MayBeNan, a format that has no NaN gets its largest value for one.
template <bool MayBeNan = false>
SCANT_DETAIL_DEVICE void store_codes(const MutMatrix& m, int64_t r, int64_t k, Fragment<> values,
                                     bool saturate = true) {
  const int count = values_inside<fragment_length>(m, r, k);
  if (count == 0) return;
  Packed<1, 16> raw{};
  with_codec(m.format, [&](auto codec) {
    if constexpr (MayBeNan && !decltype(codec)::has_nan) {
      SCANT_DETAIL_CUDA_UNROLL
      for (float& value : values.at) value = magnitude_bits(value) > f32_infinity ? as_float(f32_infinity) : value;
    }
    raw = codec.encode(values, m.format, saturate);
  });
  if (m.format.bits == 8) return raw.write(m.at(r, k), m.col_step, count);
  Packed<1, 8>{{raw.at[0], raw.at[1]}}.write(m.at(r, k), m.col_step, (count + 1) / 2);
}

// Calls visit(load) for a weight in records. load(w, n, position) gives the RecordValues of rows n to n + 3.
template <class Visit>
SCANT_DETAIL_DEVICE void with_record_loader(const Format& format, const Visit& visit) {
  switch (format.family) {
    case Family::fp4: return visit([](const Matrix& w, int64_t n, uint32_t at) { return load_fp4_record(w, n, at); });
    case Family::gptq: return visit([](const Matrix& w, int64_t n, uint32_t at) { return load_gptq_record(w, n, at); });
    case Family::dense:
    case Family::fp8:
    case Family::integer: return;
  }
}

// Unrolled, this would be large. The fragment moves down a place each iteration, which keeps it in registers.
SCANT_DETAIL_DEVICE Fragment<> load_record_values(const Matrix& m, int64_t r, int64_t k, float prescale) {
  const int count = values_inside<fragment_length>(m, r, k);
  Fragment<> values{};
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int i = 0; i < fragment_length; ++i) {
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 1; j < fragment_length; ++j) values.at[j - 1] = values.at[j];
    values.at[fragment_length - 1] = 0;
    if (i >= count) continue;
    const auto position =
        m.sorted.length != 0 ? load<uint32_t>(m.sorted.position + k + i) : static_cast<uint32_t>(k + i);
    with_record_loader(m.format, [&](const auto& load_record) {
      const RecordValues rows = load_record(m, r & ~int64_t{3}, position);
      uint32_t picked = 0;  // by masks, since nvcc makes an index of a choice, and so needs local memory
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j)
        picked |= as_bits(mul_rn(rows.codes.at[j], mul_rn(rows.scales.at[j], prescale))) & (j == (r & 3) ? ~0U : 0U);
      values.at[fragment_length - 1] = as_float(picked);
    });
  }
  return values;
}

// The values from (r, k) on in any matrix, times the scales that change along K, and times the outer scale's prescale.
SCANT_DETAIL_DEVICE Fragment<> load_values(const Matrix& m, int64_t r, int64_t k, float prescale,
                                           uint64_t* error_word) {
  if (m.in_records()) return load_record_values(m, r, k, prescale);
  switch (m.format.family) {
    case Family::gptq: return load_gptq(m, r, k, error_word);  // it has no outer scale
    case Family::dense:
    case Family::fp8:
    case Family::fp4:
    case Family::integer: break;
  }
  Fragment<> values = load_codes(m, r, k);
  const bool has_inner_scale = m.format.block_cols != 0 && r < m.rows && k < m.cols;
  multiply(values, has_inner_scale ? mul_rn(load_scale(m, r, k), prescale) : prescale);
  return values;
}

// The same with all scales, as dequantize() multiplies them. Row r exists.
SCANT_DETAIL_DEVICE Fragment<> load_dequantized(const Matrix& m, int64_t r, int64_t k, uint64_t* error_word) {
  const float outer = m.format.has_row_scales() ? load_scale(m, r, 0) : load_f32_or_one(m.global_scale);
  return load_values(m, r, k, outer, error_word);
}

// Returns visit(decoder), for a weight that the tensor cores take. The decoder works in `Half` if that has the range
// for the format's scales, and otherwise in bf16.
template <class Half, class Visit>
auto with_decoder(const Format& format, const Visit& visit) -> decltype(visit(DenseDecoder<Half>{})) {
  switch (format.family) {
    case Family::dense: return with_dense_decoder<Half>(format, visit);
    case Family::fp8: return with_fp8_decoder<Half>(format, visit);
    case Family::fp4: return with_fp4_decoder<Half>(format, visit);
    case Family::integer: return with_integer_decoder<Half>(format, visit);
    case Family::gptq: return with_gptq_decoder(format, visit);
  }
  return {};
}

// What must be copied before the tensor cores can read w, or nothing if only the f32 kernel can read it.
inline std::optional<Copies> mma_copies(const Matrix& w) {
  // What a crop along K leaves out of a record could have a NaN scale.
  if (w.in_records()) return w.cols == w.records.cols ? std::optional(Copies{}) : std::nullopt;
  const Copies to_align{!has_aligned_rows(w), w.format.block_cols != 0 && !scale_words(w).has_whole_words()};
  switch (w.format.family) {
    case Family::dense: return w.format.element != DType::f32 ? std::optional(to_align) : std::nullopt;
    case Family::fp8:
    case Family::integer: return to_align;
    case Family::fp4: return Copies{to_align.codes || (w.cols % 2 != 0 && !w.repacked), to_align.scales};
    case Family::gptq: return reads_in_place(w) ? std::optional(Copies{}) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
