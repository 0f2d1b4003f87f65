// How a warp of the streaming kernel copies its record into a stage, and multiplies it there.
//
// A Source gives its Inputs, which point_at() moves to an expert, the line() that a lane prefetches, a Feeder and a
// Reader. Both are made for the warp's record in the first stage, and then take a stage's offset. A Feeder starts at a
// band and a k-tile. Its fill() copies a whole record in each round, and fill_edge() one that K or N cuts short. Its
// pointer starts a round early and moves before the copies, since moving it after them takes a second pair of
// registers.
#pragma once

#include <type_traits>

#include "scant/cuda/formats/streamed.cuh"
#include "scant/cuda/gemm/accumulators.cuh"
#include "scant/cuda/gemm/routes.cuh"
#include "scant/cuda/gemm/rows.cuh"
#include "scant/cuda/gemm/stream_shape.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

// The first record that a warp copies in a run of rounds.
struct RecordPlace {
  int64_t n;
  int k_tile;
  int k_warps;  // the k-tiles to the next round's
  uint8_t* shared;
  bool exists;
};

// A weight that repack() has put in records.
template <class Records>
struct StreamSource {
  using Lane = Accumulators<1>;
  static constexpr int bits = Records::bits;
  static constexpr int run = Records::run;
  static constexpr int groups = Records::groups;
  static constexpr bool has_f16 = true;
  static constexpr bool has_fine = Records::has_fine;
  static constexpr bool flags_nans = false;

  struct Inputs {
    const uint8_t* data;
    int64_t band_step;
    int bytes;
    typename Records::Rules rules;
  };

  static StreamFormat format(const Matrix& w) { return {bits, w.records.bytes, run, groups}; }

  static int whole_row_tiles(const Matrix& /*w*/, const StreamShape& shape) { return shape.row_tiles; }

  static Inputs inputs(const Matrix& w, bool in_f16, Epilogue& epilogue) {
    epilogue.gain = Records::gain(w, in_f16);
    epilogue.w = {w.scale, 4, !in_f16};
    return {w.data, w.row_step, w.records.bytes, typename Records::Rules(w, in_f16)};
  }

  static SCANT_DETAIL_DEVICE void point_at(const Matrix& expert, Inputs& in) {
    in.data = load_pointer(expert.data);
    if constexpr (Records::reads_global_scale) in.rules.global.data = load_pointer(expert.global_scale);
  }

  static SCANT_DETAIL_DEVICE const uint8_t* record(const Inputs& in, int64_t n, int k_tile) {
    return in.data + (n >> 5) * in.band_step + int64_t{k_tile} * in.bytes;
  }

  static SCANT_DETAIL_DEVICE const uint8_t* line(const Inputs& in, int64_t n, int k_tile) {
    return record(in, n, k_tile) + min_i32(128 * Lane::lane(), in.bytes - 1);
  }

  class Feeder {
   public:
    SCANT_DETAIL_DEVICE Feeder(const Inputs& in, const RecordPlace& place)
        : from_(record(in, place.n, place.k_tile - place.k_warps) + 16 * Lane::lane() + middle),
          to_(shared_in_register(place.shared + 16 * Lane::lane())),
          step_(static_cast<uint32_t>(in_register(place.k_warps * in.bytes))),
          bytes_(in_register(place.exists ? in.bytes - 16 * Lane::lane() : 0)) {}

    template <bool Fine>
    SCANT_DETAIL_DEVICE void fill(const Inputs& /*in*/, int stage) {
      from_ = global_in_register(from_ + step_);
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < bits + (Fine ? 2 : 1); ++i)
        copy_async_16_if(bytes_ > (i < bits ? 0 : i * vector_bytes), to_ + stage + i * vector_bytes,
                         from_ + (i * vector_bytes - middle));
    }

    // Records are padded, so fill() can copy any.
    SCANT_DETAIL_DEVICE void fill_edge(const Inputs& /*in*/, int /*stage*/, const RecordPlace& /*place*/) {}

   private:
    static constexpr int middle = bits >= 4 ? 2048 : 0;  // a copy reaches 2 KiB to either side of its register

    const uint8_t* from_;
    uint8_t* to_;
    uint32_t step_;
    int bytes_;  // from the lane's first on
  };

  template <class Half, bool Fine>
  class Reader {
   public:
    SCANT_DETAIL_DEVICE Reader(const Inputs& in, uint8_t* record, int64_t /*n*/)
        : vectors_(shared_in_register(record + 16 * Lane::lane())), reader_(in.rules, record) {}

    template <class X, class Sums>
    SCANT_DETAIL_DEVICE void add(const Inputs& in, int stage, const X& x, Sums& sums,
                                 uint32_t (&/*nan_flags*/)[4]) const {
      reader_.add(in.rules, vectors_, stage, x, sums);
    }

   private:
    const uint8_t* vectors_;  // the lane's part of the first
    typename Records::template Reader<Half, Fine> reader_;
  };
};

// A weight whose codes lie in rows, which is how cuBLASLt reads it too. The copies make a record of it: the 32 rows of
// codes, and then planes that have a word of scales for each row. In each half of a k-tile, a lane takes inputs 16t to
// 16t + 15.
template <int Groups, class Bf16Decoder, class F16Decoder>
struct StreamSource<InRows<Groups, Bf16Decoder, F16Decoder>> {
  using Lane = Accumulators<1>;
  static constexpr int bits = 32 / Bf16Decoder::per_word;
  static constexpr int run = 16;
  static constexpr int groups = Groups;
  static constexpr bool has_f16 = !std::is_same_v<Bf16Decoder, F16Decoder>;
  static constexpr bool has_fine = false;
  static constexpr bool flags_nans = true;

  static constexpr int row_bytes = 16 * bits;
  static constexpr int span = Bf16Decoder::scale_span;
  static constexpr int planes_start = bits * vector_bytes;
  static constexpr int plane_pitch = 4 * band_rows + 32;  // the four lanes of a row may read four planes at once
  using Codes = SharedTile<band_rows, bits, bits / 2, 4>;

  struct Inputs : ScaledRows<typename Bf16Decoder::Rules> {
    typename F16Decoder::Rules f16_rules;
    int planes;
  };

  static int planes_of(const Format& format) {
    return span == 0 ? 0 : static_cast<int>(max(k_tile_cols / (span == 16 ? format.block_cols : span), 1));
  }

  static StreamFormat format(const Matrix& w) {
    return {bits, planes_start + planes_of(w.format) * plane_pitch, run, groups};
  }

  static int whole_row_tiles(const Matrix& w, const StreamShape& shape) {
    return shape.row_tiles - (w.rows % band_rows != 0 ? 1 : 0);
  }

  static Inputs inputs(const Matrix& w, bool in_f16, Epilogue& epilogue) {
    const auto rows = scaled_rows<Bf16Decoder>(w, epilogue);
    if (in_f16) scaled_rows<F16Decoder>(w, epilogue);
    return {rows, typename F16Decoder::Rules(w.format), planes_of(w.format)};
  }

  static SCANT_DETAIL_DEVICE void point_at(const Matrix& expert, Inputs& in) {
    in.w.data = load_pointer(expert.data);
    in.scales.data = load_pointer(expert.scale);
    in.w_scale.data = span == 0 ? in.scales.data : load_pointer(expert.global_scale);
  }

  static SCANT_DETAIL_DEVICE const uint8_t* line(const Inputs& in, int64_t n, int k_tile) {
    return in.w.data + min(n + Lane::lane(), in.w.count - 1) * in.w.step + int64_t{k_tile} * row_bytes;
  }

  // Each copy of a warp takes whole rows of the record.
  class Feeder {
   public:
    SCANT_DETAIL_DEVICE Feeder(const Inputs& in, const RecordPlace& place)
        : from_(in.w.data + (place.n + row()) * in.w.step + start(place.k_tile)),
          to_next_(place.k_warps * row_bytes - (band_rows - at_once) * in.w.step),
          planes_(shared_in_register(place.shared + planes_start + 4 * Lane::lane())),
          k_tile_(place.k_tile),
          k_warps_(in_register(place.exists ? place.k_warps : 0)) {
      from_ = global_in_register(from_ - to_next_);
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 2; ++i) to_[i] = shared_in_register(place.shared + (Codes::offset(row(), piece()) ^ 64 * i));
      if constexpr (span != 0) {
        scales_ = in.scales.row(min(place.n + Lane::lane(), in.w.count - 1) >> in.scale_row_shift);
        scales_step_ = span == 16 ? 0 : first_word(in, place.k_warps) * in.scales.word_step;
        if (span != 16) scales_ += first_word(in, place.k_tile) * in.scales.word_step - scales_step_;
      }
    }

    template <bool Fine>
    SCANT_DETAIL_DEVICE void fill(const Inputs& in, int stage) {
      if constexpr (span != 0) {
        scales_ = global_in_register(scales_ + scales_step_);
        if (k_warps_ != 0) copy_scales<false>(in, stage, scales_);
        k_tile_ += span == 16 ? k_warps_ : 0;
      }
      SCANT_DETAIL_CUDA_UNROLL
      for (int r = 0; r < band_rows; r += at_once) {
        const int down = Codes::offset(r, 0);
        from_ = global_in_register(from_ + (r == 0 ? to_next_ : at_once * in.w.step));
        copy_async_16_if(k_warps_ != 0, to_[down / 64 % 2] + stage + (down & ~127), from_);
      }
    }

    // Rows past N are never written: they reach only sums that are not stored.
    SCANT_DETAIL_DEVICE void fill_edge(const Inputs& in, int stage, const RecordPlace& place) {
      if (!place.exists) return;
      const auto bytes = static_cast<int>(max(min(in.w.bytes - start(place.k_tile), 16), 0));
      const uint8_t* from = from_ + to_next_;
      SCANT_DETAIL_CUDA_NO_UNROLL
      for (int r = row(); r < band_rows && place.n + r < in.w.count; r += at_once, from += at_once * in.w.step)
        copy_async_16(place.shared + stage + Codes::offset(r, piece()), from, bytes);
      if constexpr (span != 0) copy_scales<true>(in, stage, scales_ + scales_step_);
      k_warps_ = 0;
    }

   private:
    static constexpr int at_once = band_rows / bits;

    static SCANT_DETAIL_DEVICE int row() { return Lane::lane() / bits; }
    static SCANT_DETAIL_DEVICE int piece() { return Lane::lane() % bits; }
    static SCANT_DETAIL_DEVICE int64_t start(int k_tile) { return int64_t{k_tile} * row_bytes + 16 * piece(); }

    static SCANT_DETAIL_DEVICE int first_word([[maybe_unused]] const Inputs& in, int k_tile) {
      if constexpr (span == 16) {
        return 8 * k_tile >> in.rules.pieces_log2;
      } else {
        return k_tile_cols / span * k_tile;
      }
    }

    // `from` is the k-tile's first word, or the row's if a group may be longer than a k-tile.
    template <bool Edge>
    SCANT_DETAIL_DEVICE void copy_scales(const Inputs& in, int stage, const uint8_t* from) const {
      const int first = first_word(in, k_tile_);
      const auto copy = [&](int plane) {
        copy_async_4(planes_ + stage + plane * plane_pitch,
                     from + (span == 16 ? first + plane : plane) * in.scales.word_step,
                     Edge ? in.scales.bytes_in(first + plane) : 4);
      };
      if constexpr (span == 16) {
        SCANT_DETAIL_CUDA_NO_UNROLL
        for (int plane = 0; plane < in.planes; ++plane) copy(plane);
      } else {
        copy(0);
        if (span == 64) copy(1);
      }
    }

    const uint8_t* from_;
    int64_t to_next_;  // from a round's last copy to the next one's first
    uint8_t* to_[2];   // for each key of the swizzle
    uint8_t* planes_;
    const uint8_t* scales_ = nullptr;
    int64_t scales_step_ = 0;
    int k_tile_;
    int k_warps_;  // 0 if there is nothing to copy
  };

  template <class Half, bool Fine>
  class Reader {
    using Decoder = std::conditional_t<Half::has_f32_range, Bf16Decoder, F16Decoder>;
    using Factors = typename Decoder::Factors;

   public:
    SCANT_DETAIL_DEVICE Reader(const Inputs& in, uint8_t* record, int64_t n)
        : planes_(shared_in_register(record + planes_start + 16 * Lane::g())) {
      const int first = Codes::offset(4 * Lane::g(), Lane::t() * bits / 8) + Lane::t() * 2 * bits % 16;
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 128 / half_bytes; ++i) codes_[i] = shared_in_register(record + (first ^ half_bytes * i));
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j)
        prescales_[j] = prescale_of<Decoder>(in.w_scale, min(n + 4 * Lane::g() + j, in.w.count - 1));
    }

    template <class X, class Sums>
    SCANT_DETAIL_DEVICE void add(const Inputs& in, int stage, const X& x, Sums& sums, uint32_t (&nan_flags)[4]) const {
      Factors factors[4] = {};
      if constexpr (!Decoder::scales_sums) {
        SCANT_DETAIL_CUDA_UNROLL
        for (int half = 0; half < 2; ++half) {
          if (half == 0 || span == 16) load_factors(in, stage, half, factors, nan_flags);
          add_half(in, stage, half, factors, x, sums, nan_flags);
        }
      } else {
        Sums part;
        if constexpr (X::groups < 8) {
          SCANT_DETAIL_CUDA_UNROLL
          for (int half = 0; half < 2; ++half) add_half(in, stage, half, factors, x, part, nan_flags);
        } else {
          // Unrolled, this would spill.
          SCANT_DETAIL_CUDA_NO_UNROLL
          for (int half = 0; half < 2; ++half) add_half(in, stage, half, factors, x, part, nan_flags);
        }
        sums.add_scaled(part, fragment_of(load<Words<4>>(plane(stage, 0))));
      }
    }

   private:
    static constexpr int half_bytes = row_bytes / 2;
    static constexpr int pairs_in_word = Decoder::per_word / 2;

    static SCANT_DETAIL_DEVICE const typename Decoder::Rules& rules(const Inputs& in) {
      if constexpr (Half::has_f32_range) {
        return in.rules;
      } else {
        return in.f16_rules;
      }
    }

    SCANT_DETAIL_DEVICE const uint8_t* plane(int stage, int index) const {
      return planes_ + stage + index * plane_pitch;
    }

    // A word for each of the lane's rows: the f32 scale in this half of the k-tile, or the byte scales in both halves,
    // which a decoder takes for those of its two steps.
    SCANT_DETAIL_DEVICE Words<4> own_scales(const Inputs& in, int stage, int half) const {
      if constexpr (span == 0) {
        return {};
      } else if constexpr (span == 16) {
        return load<Words<4>>(plane(stage, (4 * half + Lane::t()) >> in.rules.pieces_log2));
      } else {
        Words<4> own = load<Words<4>>(plane(stage, 0));
        const Words<4> second = span == 64 ? load<Words<4>>(plane(stage, 1)) : own;
        const auto t = static_cast<uint32_t>(Lane::t());
        const uint32_t selector = span == 64 ? 0x4440U + 0x1111U * t : 0x2220U + 0x1111U * (t >> 1U);
        SCANT_DETAIL_CUDA_UNROLL
        for (int j = 0; j < 4; ++j) own.at[j] = permute(own.at[j], second.at[j], selector);
        return own;
      }
    }

    SCANT_DETAIL_DEVICE void load_factors(const Inputs& in, int stage, int half, Factors (&factors)[4],
                                          uint32_t (&nan_flags)[4]) const {
      const Words<4> scales = own_scales(in, stage, half);
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) {
        factors[j] = Decoder::factors({scales.at[j], prescales_[j], 0, 0}, rules(in));
        nan_flags[j] |= Decoder::scale_nan_flags(scales.at[j]);
      }
    }

    template <class X, class Sums>
    SCANT_DETAIL_DEVICE void add_half(const Inputs& in, int stage, int half, const Factors (&factors)[4], const X& x,
                                      Sums& sums, uint32_t (&nan_flags)[4]) const {
      Words<bits / 2> codes[4];
      SCANT_DETAIL_CUDA_UNROLL
      for (int j = 0; j < 4; ++j) {
        const int first = j * row_bytes % 128 / half_bytes;
        codes[j] =
            load<Words<bits / 2>>((half == 0 ? codes_[first] : codes_[first + 1]) + stage + (j * row_bytes & ~127));
      }
      SCANT_DETAIL_CUDA_UNROLL
      for (int step = 0; step < 2; ++step) {
        StepWeights w;
        SCANT_DETAIL_CUDA_UNROLL
        for (int i = 0; i < 16; ++i) {
          const int j = i / 4;
          const uint32_t word = codes[j].at[(4 * step + i % 4) / pairs_in_word];
          if (i % pairs_in_word == 0) nan_flags[j] |= Decoder::code_nan_flags(word, rules(in));
          w.pair(j, i % 4) = Decoder::pair(word, i % pairs_in_word, half, factors[j], rules(in));
        }
        x.template multiply<Half>(sums, w, 2 * half + step);
      }
    }

    const uint8_t* planes_;
    const uint8_t* codes_[128 / half_bytes];  // for each half of a row in 128 bytes
    uint32_t prescales_[4];
  };
};

inline StreamFormat stream_format(const Matrix& w) {
  return with_streamed(w, [&](auto format) { return StreamSource<decltype(format)>::format(w); });
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
