// The GEMM's parts for GPTQ that is not repacked: a stage in shared memory, the copies that fill it, and a warp's work
// on it. It scales the weights, in bf16 since f16 lacks the range.
#pragma once

#include "scant/cuda/gemm/gemm.cuh"
#include "scant/cuda/gemm/gptq_rows.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <int Bits>
struct GptqStage {
  static constexpr int tokens = shape_of(Tiling::deep_tiles).tokens;
  static constexpr int rows = shape_of(Tiling::deep_tiles).rows();
  static constexpr int depth = shape_of(Tiling::deep_tiles).depth;
  static constexpr int threads = shape_of(Tiling::deep_tiles).threads();
  static constexpr int steps = depth / 32;

  using X = SharedTile<tokens, depth / 8, 4, 1>;
  // qweight's rows, as in the file. The padding puts the rows that four lanes read at once on different banks.
  static constexpr int word_rows = depth / 32 * Bits;
  static constexpr int pitch = 4 * rows + (Bits == 8 ? 16 : 32);
  // Each warp has room for a group in each step: 8 bytes of each four scales, the other 8 if they are f32, and the zero
  // points.
  static constexpr int more_scales_at = 64 * steps;
  static constexpr int zeros_at = 128 * steps;
  static constexpr int warp_bytes = zeros_at + 32 * steps;

  static constexpr int w_start = X::bytes;
  static constexpr int groups_start = w_start + word_rows * pitch;
  static constexpr int bytes = static_cast<int>(round_up(groups_start + threads / 32 * warp_bytes, 128));
  static constexpr int count = stage_count(Tiling::deep_tiles, bytes);
  static_assert(count >= 2 && steps == 4);

  static SCANT_DETAIL_DEVICE int warp_groups() { return groups_start + (thread_index() >> 5) * warp_bytes; }
};

struct GptqGemmInputs : GptqRows {
  Rows x;
  bool by_steps;  // a group may end inside a stage
  // In blocks of 32 values: a group's length, and a stage's as whole groups and a rest.
  uint32_t group_blocks;
  uint32_t stage_groups;
  uint32_t stage_rest;
  int whole_stages;
};

// Past N, threads copy the last columns again, which spares the branches. Past K, a stage keeps whatever it held: that
// decodes to integers, and meets zeros of x.
template <int Bits>
class GptqFeeder {
  using S = GptqStage<Bits>;
  using Warp = Accumulators<1>;
  static constexpr int pieces = S::rows / 4;

 public:
  // Eight lanes copy the scales and zero points of each step of their warp.
  SCANT_DETAIL_DEVICE GptqFeeder(const GptqGemmInputs& in, const BlockWork& work) : x_(in.x, work.m, work.first) {
    words_ = in.words.data + (int64_t{work.first} * S::word_rows + word_row()) * in.words.step +
             min(4 * work.n + 16 * piece(), in.words.bytes - 16);
    const int64_t column = work.n + warp_rows * Warp::warp();
    scales_ =
        in.scales.data + min((column + 4 * lane_in_step()) * in.scale_size(), in.scales.bytes - 4 * in.scale_size());
    zeros_ = in.zeros.data + min(column / 8 * Bits + 4 * min(lane_in_step(), Bits - 1), in.zeros.bytes - 4);
    const auto block = static_cast<uint32_t>(work.first * S::steps + step());
    group_ = block / in.group_blocks;
    rest_ = block % in.group_blocks;
  }

  SCANT_DETAIL_DEVICE void fill(const GptqGemmInputs& in, int stage, uint8_t* to) {
    if (stage < in.whole_stages) {
      copy(in, to, 16, S::word_rows);
    } else {
      copy(in, to, x_.bytes_in(in.x, stage), static_cast<int>(in.words.count) - stage * S::word_rows);
    }
  }

 private:
  SCANT_DETAIL_DEVICE void copy(const GptqGemmInputs& in, uint8_t* to, int x_bytes, int rows) {
    constexpr int at_once = S::threads / pieces;
    uint8_t* words = to + S::w_start + word_row() * S::pitch + 16 * piece();
    SCANT_DETAIL_CUDA_UNROLL
    for (int r = 0; r < S::word_rows; r += at_once) {
      if (r + at_once <= rows || r + word_row() < rows) copy_async_16(words + r * S::pitch, words_, 16);
      words_ += at_once * in.words.step;
    }
    x_.copy_next(in.x, to, x_bytes);

    const uint32_t group = min_u32(group_, static_cast<uint32_t>(in.scales.count - 1));
    const uint8_t* scales = scales_ + group * in.scales.step;
    uint8_t* own = to + S::warp_groups();
    copy_async_4(own + S::zeros_at + 4 * Warp::lane(), zeros_ + group * in.zeros.step, 4);
    copy_async_8(own + 8 * Warp::lane(), scales);
    if (in.scale_dtype == DType::f32) copy_async_8(own + S::more_scales_at + 8 * Warp::lane(), scales + 8);
    rest_ += in.stage_rest;
    group_ += in.stage_groups + (rest_ >= in.group_blocks ? 1 : 0);
    rest_ = min_u32(rest_, rest_ - in.group_blocks);
  }

  static SCANT_DETAIL_DEVICE int word_row() { return static_cast<int>(static_cast<uint32_t>(thread_index()) / pieces); }
  static SCANT_DETAIL_DEVICE int piece() { return thread_index() & (pieces - 1); }
  static SCANT_DETAIL_DEVICE int step() { return Warp::lane() >> 3; }
  static SCANT_DETAIL_DEVICE int lane_in_step() { return thread_index() & 7; }

  typename S::X::template Copier<S::threads> x_;
  const uint8_t* words_;
  const uint8_t* scales_;
  const uint8_t* zeros_;
  uint32_t group_;
  uint32_t rest_;
};

template <class Decoder>
class GptqGemm : public Accumulators<GptqStage<Decoder::bits>::tokens / 8> {
  using S = GptqStage<Decoder::bits>;
  using Base = Accumulators<S::tokens / 8>;

 public:
  using Base::g, Base::t;
  static constexpr Tiling kind = Tiling::deep_tiles;
  using Stage = S;
  using Feeder = GptqFeeder<Decoder::bits>;
  using Inputs = GptqGemmInputs;

  static Inputs inputs(MmaCall& call) {
    call.epilogue.gain = Decoder::Scaling::gain;
    const int64_t k = call.x.cols;
    const GptqRows rows = gptq_rows(call.w, k);
    const int64_t group_blocks = (rows.scales.count == 1 ? round_up(k, S::depth) : call.w.format.block_cols) / 32;
    return {rows,
            call.x_rows(),
            group_blocks % S::steps != 0,
            static_cast<uint32_t>(group_blocks),
            static_cast<uint32_t>(S::steps / group_blocks),
            static_cast<uint32_t>(S::steps % group_blocks),
            static_cast<int>(k / S::depth)};
  }

  SCANT_DETAIL_DEVICE GptqGemm(const GptqGemmInputs& /*in*/, const BlockWork& /*work*/) {}

  template <class Refill>
  SCANT_DETAIL_DEVICE void add_stage(const GptqGemmInputs& in, int /*index*/, const uint8_t* stage,
                                     const Refill& refill) {
    refill();
    if (!in.by_steps) return add_group<S::steps>(in, stage, 0);
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int step = 0; step < S::steps; ++step) add_group<1>(in, stage, step);
  }

  SCANT_DETAIL_DEVICE void finish() {}

 private:
  SCANT_DETAIL_DEVICE void add_step(const uint8_t* stage, int step, const Words<4>& offsets,
                                    const SplitScale (&scales)[4]) {
    Words<4> words[Decoder::reads];
    SCANT_DETAIL_CUDA_UNROLL
    for (int i = 0; i < Decoder::reads; ++i)
      words[i] = load<Words<4>>(stage + w_offset_ + (step * Decoder::bits + Decoder::row_of(i, t())) * S::pitch);
    StepWeights w = Decoder::decode(words, t(), offsets);
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 4; ++j) {
      Words<4> pairs;
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 4; ++i) pairs.at[i] = scales[j].times(w.pair(j, i));
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t neighbours = permute(pairs.at[i % 2 * 2], pairs.at[i % 2 * 2 + 1], i < 2 ? 0x5410U : 0x7632U);
        w.pair(j, i) = Decoder::zips ? neighbours : pairs.at[i];
      }
    }
    SCANT_DETAIL_CUDA_UNROLL
    for (int group = 0; group < S::tokens / 8; ++group)
      Base::template add<Bf16Pair>(group, w, load<Words<4>>(stage + S::X::moved(x_offset_, 8 * group, 4 * step)));
  }

  template <int Steps>
  SCANT_DETAIL_DEVICE void add_group(const GptqGemmInputs& in, const uint8_t* stage, int first) {
    const uint8_t* own = stage + S::warp_groups();
    const uint8_t* stored = own + 64 * first + 8 * g();
    const Fragment<4> wide =
        widen_scales(in.scale_dtype, load<Words<2>>(stored),
                     load<Words<2>>(stored + (in.scale_dtype == DType::f32 ? S::more_scales_at : 0)));
    const auto quad = static_cast<uint32_t>(g());
    const Words<4> offsets =
        Decoder::offsets(Decoder::read_zeros(own + S::zeros_at + 32 * first, quad), quad, in.zeros_added);
    SplitScale scales[4];
    SCANT_DETAIL_CUDA_UNROLL
    for (int j = 0; j < 4; ++j) scales[j] = SplitScale::of(as_bits(wide.at[j]));
    SCANT_DETAIL_CUDA_UNROLL
    for (int step = 0; step < Steps; ++step) add_step(stage, first + step, offsets, scales);
  }

  int x_offset_ = S::X::offset(g(), t());
  int w_offset_ = S::w_start + 4 * warp_rows * Base::warp() + 16 * g();
};

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
