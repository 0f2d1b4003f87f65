// The GPTQ family's kernels: packing, and making and converting layers.

namespace packer {

// clang-format off
#include "scant/cpu/ops/gptq/bytes.inl"
#include "scant/cpu/ops/gptq/across.inl"
#include "scant/cpu/ops/gptq/planes.inl"
#include "scant/cpu/ops/gptq/along.inl"
#include "scant/cpu/ops/gptq/fits.inl"
#include "scant/cpu/ops/gptq/quantize.inl"
#include "scant/cpu/ops/gptq/convert.inl"
// clang-format on

// Vectors follow the way the codes lie in memory, unless there are too few sequences to fill them.
template <class Problem>
void pack_or_unpack(const Executor& executor, const Problem& p, void (*along)(const Problem&, const Block&),
                    void (*across)(const Problem&, const Block&), int64_t min_height) {
  const int64_t sequences = p.codes.rows;
  const int64_t length = p.codes.cols;
  if (sequences < 8 || max(p.codes.col_step, -p.codes.col_step) <= max(p.codes.row_step, -p.codes.row_step)) {
    return for_each_block(executor, sequences, length, max(codes_per_item / length, 1), codes_per_item, along, p);
  }
  Problem swapped = p;
  swapped.codes = transposed(p.codes);
  swapped.words = transposed(p.words);
  const int64_t width = min(sequences, codes_per_item / 8);
  const int64_t height = max(round_up(codes_per_item / width, block_codes), min_height);
  for_each_block(executor, length, sequences, height, width, across, swapped);
}

inline void pack(const Executor& executor, const PackProblem& p) {
  pack_or_unpack(executor, p, pack_along, pack_across, block_codes);
}

// A tile prefetches the words of the next block, which is wasted on the last one of a task. So a task takes 8.
inline void unpack(const Executor& executor, const UnpackProblem& p) {
  pack_or_unpack(executor, p, unpack_along, unpack_across, 8 * block_codes);
}

// A template, so that it is compiled only for a context that asks for it.
template <class = void>
inline constexpr GptqKernels kernels{on_host<pack>, on_host<unpack>, codes_fit,       values_fit,
                                     quantize,      convert,         convert_awq_rows};

}  // namespace packer
