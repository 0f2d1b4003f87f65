// GPTQ in records, which are the same for every packing and version of a width.
//
// In step s a lane takes inputs 32s + 8t to 32s + 8t + 7. The low halves of a row's words make one stream of bits, with
// the first code of each pair, and the high halves another with the second. So a shift and a mask give a pair. A slot
// has the zero points of the 32 rows as plain bytes, and then their scales in the layer's dtype.
#pragma once

#include "scant/cuda/formats/gptq.cuh"
#include "scant/cuda/formats/gptq_values.cuh"
#include "scant/cuda/formats/records.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

SCANT_DETAIL_SHARED constexpr int gptq_slot_bytes(DType scale) { return band_rows * (scale == DType::f32 ? 5 : 3); }

template <int Bits>
struct GptqRecords {
  static constexpr int bits = Bits;
  static constexpr int run = 8;
  static constexpr int groups = Bits == 4 ? 1 | 2 | 4 | 8 : Bits < 4 ? 1 | 2 | 8 : Bits == 8 ? 1 | 4 | 8 : 2 | 8;
  static constexpr bool has_fine = true;
  static constexpr bool reads_global_scale = false;

  struct Rules {
    Rules(const Matrix& w, bool in_f16)
        : scale(w.format.scale),
          slots(w.records.slots),
          slot_bytes(gptq_slot_bytes(scale)),
          is_fine(slots != 1 || scale == DType::f32 || (in_f16 && scale != DType::f16)) {}

    DType scale;
    int slots;
    int slot_bytes;
    bool is_fine;
  };

  static float gain(const Matrix& /*w*/, bool f16) {
    return f16 ? CodeScaling<Bits, F16Pair>::gain : CodeScaling<Bits, Bf16Pair>::gain;
  }

  // Code minus zero point goes to the tensor cores exactly, and the sums are scaled in f32: once for one slot of scales
  // in f16 or in x's dtype, and otherwise in each step.
  template <class Half, bool Fine>
  class Reader {
    using Scaling = CodeScaling<Bits, Half>;

   public:
    SCANT_DETAIL_DEVICE Reader(const Rules& rules, uint8_t* record)
        : zeros_(shared_in_register(record + Bits * vector_bytes + (thread_index() & 28))),
          scales_(shared_in_register(record + Bits * vector_bytes + band_rows +
                                     (thread_index() & 28) * (rules.scale == DType::f32 ? 4 : 2))),
          scale_(in_register(static_cast<int>(rules.scale))) {}

    template <class X, class Sums>
    SCANT_DETAIL_DEVICE void add(const Rules& rules, const uint8_t* vectors, int stage, const X& x, Sums& sums) const {
      if constexpr (!Fine) {
        Words<4> words[Bits];
        SCANT_DETAIL_CUDA_UNROLL
        for (int i = 0; i < Bits; ++i) words[i] = load<Words<4>>(vectors + stage + i * vector_bytes);
        const Words<4> offsets = load_offsets(stage);
        Sums part;
        x.template multiply<Half>(part, decode<0>(words, offsets), 0);
        x.template multiply<Half>(part, decode<1>(words, offsets), 1);
        x.template multiply<Half>(part, decode<2>(words, offsets), 2);
        x.template multiply<Half>(part, decode<3>(words, offsets), 3);
        sums.add_scaled(part, load_scales(stage));
      } else if constexpr (X::groups <= 2 && Bits <= 4) {
        SCANT_DETAIL_CUDA_UNROLL
        for (int step = 0; step < 4; ++step) add_step(rules, vectors, stage, step, x, sums);
      } else {
        // Unrolled, the sums of many rows would spill. Wide codes take so long to come that they do not need it.
        SCANT_DETAIL_CUDA_NO_UNROLL
        for (int step = 0; step < 4; ++step) add_step(rules, vectors, stage, step, x, sums);
      }
    }

   private:
    // Moves the step's bits to the start of the streams, so that `step` need not be a constant.
    template <class X, class Sums>
    SCANT_DETAIL_DEVICE void add_step(const Rules& rules, const uint8_t* vectors, int stage, int step, const X& x,
                                      Sums& sums) const {
      constexpr int count = Bits <= 4 ? 1 : 2;
      const int down = 4 * step * Bits & 15;
      Words<4> words[count + 1] = {};
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < count + (Bits == 3 || Bits == 7 ? 1 : 0); ++i)
        words[i] = load<Words<4>>(vectors + stage + min_i32((step * Bits >> 2) + i, Bits - 1) * vector_bytes);
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 4 * count && Bits % 4 != 0; ++i) {
        uint32_t& word = words[i / 4].at[i % 4];
        const uint32_t next = words[i / 4 + 1].at[i % 4] << (16 - down);
        word = Bits == 2 ? word >> down : and_xor(word >> down ^ next, Half::twice(0xFFFFU >> down), next);
      }
      const int slot = stage + (step * rules.slots >> 2) * rules.slot_bytes;
      Sums part;
      x.template multiply<Half>(part, decode<0>(words, load_offsets(slot)), step);
      sums.add_scaled(part, load_scales(slot));
    }

    SCANT_DETAIL_DEVICE Words<4> load_offsets(int slot) const {
      const auto zeros = load<uint32_t>(zeros_ + slot);
      const uint32_t low = Scaling::offset(permute(zeros, 0, 0x4140U));
      const uint32_t high = Scaling::offset(permute(zeros, 0, 0x4342U));
      return {{repeat_half(low, 0), repeat_half(low, 1), repeat_half(high, 0), repeat_half(high, 1)}};
    }

    SCANT_DETAIL_DEVICE Fragment<4> load_scales(int slot) const {
      if (Fine && scale_ == static_cast<int>(DType::f32)) return fragment_of(load<Words<4>>(scales_ + slot));
      return widen_scales(
          (!Fine && !Half::has_f32_range) || scale_ == static_cast<int>(DType::f16) ? DType::f16 : DType::bf16,
          load<Words<2>>(scales_ + slot), {});
    }

    // The bit of a half at which pair i is left. Pairs share a word's shift while the half has room for them.
    SCANT_DETAIL_SHARED static constexpr int place(int i) {
      constexpr int room = int{Half::mantissa_bits} + 1 - Bits;
      const int start = i * Bits % 16;
      if (Bits == 8 || start < Bits) return start <= room && Bits != 8 ? start : 0;
      return place(i - 1) + Bits <= room ? place(i - 1) + Bits : 0;
    }

    // Pair I of each of the lane's rows.
    template <int I>
    static SCANT_DETAIL_DEVICE void decode_pair(const Words<4>* words, const Words<4>& offsets, StepWeights& w) {
      constexpr int down = I * Bits % 16 - place(I);
      constexpr uint32_t mask = ((1U << Bits) - 1) << place(I);
      constexpr uint32_t first = mask & 0xFFFFU >> down;
      constexpr uint32_t factor = Scaling::factor(place(I));
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) {
        const uint32_t word = words[I * Bits / 16].at[j];
        uint32_t codes = Bits == 8 ? permute(word, 0, I % 2 == 0 ? 0x4240U : 0x4341U) : word >> down & first * 0x10001U;
        if constexpr (first != mask)
          codes = and_xor(words[I * Bits / 16 + 1].at[j] << (16 - down), (mask ^ first) * 0x10001U, codes);
        w.pair(j, I % 4) = Half::fma(codes, factor, offsets.at[j]);
      }
    }

    template <int Step>
    static SCANT_DETAIL_DEVICE StepWeights decode(const Words<4>* words, const Words<4>& offsets) {
      StepWeights w;
      decode_pair<4 * Step>(words, offsets, w);
      decode_pair<4 * Step + 1>(words, offsets, w);
      decode_pair<4 * Step + 2>(words, offsets, w);
      decode_pair<4 * Step + 3>(words, offsets, w);
      return w;
    }

    const uint8_t* zeros_;
    const uint8_t* scales_;
    int scale_;  // its DType
  };
};

// Rows n to n + 3 at a stored position.
SCANT_DETAIL_DEVICE RecordValues load_gptq_record(const Matrix& w, int64_t n, uint32_t position) {
  const uint8_t* record = record_at(w.data, w.row_step, w.records.bytes, n, position);
  const auto k = static_cast<int>(position & 127);
  const int bits = w.format.bits;
  const int start = ((k >> 5) * 4 + (k >> 1 & 3)) * bits;
  const uint8_t* from = record + (start >> 4) * vector_bytes + word_in_vector(n, k >> 3 & 3);
  const auto low = load<Words<4>>(from);
  const auto high = (start & 15) + bits > 16 ? load<Words<4>>(from + vector_bytes) : low;
  const uint8_t* slot =
      record + bits * vector_bytes + ((k >> 5) * w.records.slots >> 2) * gptq_slot_bytes(w.format.scale);
  const auto row = static_cast<int>(n & 28);
  const auto zeros = load<uint32_t>(slot + row);
  RecordValues values;
  const uint8_t* scales = slot + band_rows + row * (w.format.scale == DType::f32 ? 4 : 2);
  values.scales = w.format.scale == DType::f32 ? fragment_of(load<Words<4>>(scales))
                                               : widen_scales(w.format.scale, load<Words<2>>(scales), {});
  SCANT_DETAIL_CUDA_UNROLL
  for (int j = 0; j < 4; ++j) {
    const uint32_t stream = permute(low.at[j], high.at[j], (k & 1) == 0 ? 0x5410U : 0x7632U);
    const uint32_t code = and_xor(stream >> (start & 15), (1U << bits) - 1, as_bits(0x1p23F));
    values.codes.at[j] = fms_rn(as_float(code), 1, biased_byte(zeros, j));
  }
  return values;
}

// Writes lane t's words of row n in the record that starts at stored position `first`, and the row's part of slot t.
// `order` is that of the records, and `w` the layer as it was given.
SCANT_DETAIL_DEVICE void store_gptq_record(const RecordTarget& to, const Matrix& w, const SortedRows& order, int64_t n,
                                           int first, int t) {
  const auto input_at = [&](int position) {
    if (n >= w.rows || position >= (order.length != 0 ? order.length : w.cols)) return -1;
    return order.length != 0 ? load<int32_t>(order.input + position) : position;
  };
  const int bits = w.format.bits;
  uint8_t* record = to.at(n, first);
  uint32_t streams[2] = {};
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int i = 0; i < 32; ++i) {
    const int k = input_at(first + i / 8 * 32 + 8 * t + i % 8);
    const int start = i / 2 * bits;
    const uint32_t code = k < 0 ? 0 : load_code(w.at(n, 0), w.col_step, codes_format(w.format.gptq_layout()), k);
    streams[0] |= i % 2 == 0 ? code << start % 16 : 0;
    streams[1] |= i % 2 != 0 ? code << start % 16 : 0;
    if (i % 2 == 0 || start % 16 + bits < 16) continue;
    store(record + start / 16 * vector_bytes + word_in_vector(n, t), permute(streams[0], streams[1], 0x5410U));
    streams[0] >>= 16U;
    streams[1] >>= 16U;
  }
  if (t >= to.slots) return;
  // A block of 32 starts with a real input, unless all of it is padding.
  const int position = first + t * k_tile_cols / to.slots;
  const int k = input_at(position);
  int64_t group = 0;
  if (k >= 0) group = order.length != 0 ? load<uint32_t>(order.group + position / block_codes) : load_group(w, k);
  group = min(group, w.sorted.groups - 1);
  uint8_t* slot = record + bits * vector_bytes + t * gptq_slot_bytes(w.format.scale);
  store(slot + (n & 31), static_cast<uint8_t>(k < 0 ? 0 : load_zero(w, group, n)));
  const int64_t size = size_of(w.format.scale);
  SCANT_DETAIL_CUDA_NO_UNROLL
  for (int b = 0; b < size; ++b) {
    store(slot + band_rows + (n & 31) * size + b,
          k < 0 ? uint8_t{0} : load<uint8_t>(w.scale + group * w.scale_col_step + n * w.scale_row_step + b));
  }
}

template <class Visit>
auto with_gptq_records(const Format& format, const Visit& visit) {
  if (format.bits == 2) return visit(GptqRecords<2>{});
  if (format.bits == 3) return visit(GptqRecords<3>{});
  if (format.bits == 4) return visit(GptqRecords<4>{});
  if (format.bits == 5) return visit(GptqRecords<5>{});
  if (format.bits == 6) return visit(GptqRecords<6>{});
  return format.bits == 7 ? visit(GptqRecords<7>{}) : visit(GptqRecords<8>{});
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
