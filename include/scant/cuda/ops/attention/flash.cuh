// Block-sparse attention on the tensor cores, with the linear branch at its end.
#pragma once

#include "scant/cuda/gemm/epilogue.cuh"
#include "scant/cuda/ops/attention/keys.cuh"
#include "scant/cuda/ops/attention/mma_loop.cuh"
#include "scant/cuda/ops/attention/wgmma_loop.cuh"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {
namespace sla {

// A thread block's work on one query block. Its Loop makes the products, and provides:
//   Half, Tile, Copy, Softmax  the types that it works with
//   tiles                      how many it needs for k and v, at the start of shared memory
//   out                        the warp's rows of the output
//   sweep()                    adds softmax attention over a source of keys to `out`, not yet divided by its sums
//   add_product()              waits for the copies, and adds q's place times the first tiles, as [D, D], all in bf16
template <class Loop>
class FlashBlock {
 public:
  using Half = typename Loop::Half;
  using Tile = typename Loop::Tile;
  static constexpr int D = Tile::cols;
  static constexpr int lane_rows = Loop::Softmax::rows;
  static constexpr int warp_rows = 8 * lane_rows;
  static constexpr int vectors_at = Loop::tiles * Tile::bytes;  // the bias and z, in f32
  static constexpr int q_at = static_cast<int>(round_up(vectors_at + 8 * D, Tile::alignment));

  static Grid grid(const AttendParams& p) {
    const auto rows = static_cast<int>(p.queries.size);
    return {p.q.count * p.queries.count, rows / warp_rows * 32, q_at + rows / Tile::rows * Tile::bytes};
  }

  SCANT_DETAIL_DEVICE void run(const AttendParams& p) {
    wait_for_last_kernel();
    fetch_queries(p);
    fetch_vectors(p);
    if (p.lists.kept != 0) add_sparse(p);
    wait_copies<0>();
    sync_block();
    if (p.state.z.present()) add_linear(p);
    write(p);
  }

 private:
  static SCANT_DETAIL_DEVICE void fetch_queries(const AttendParams& p) {
    const Place at(p);
    fetch_rows(shared_memory() + q_at, p.q.at(at.head).at(at.row, 0), p.q.first.row_step,
               block_threads() / (32 / warp_rows), at.rows);
  }

  SCANT_DETAIL_DEVICE void add_sparse(const AttendParams& p) {
    typename Loop::Softmax softmax;
    ListedKeys<typename Loop::Copy> keys(p, Place(p).head / p.group);
    if (keys.has_any()) {
      loop_.sweep(shared_memory() + q_at, keys, p.scale, softmax);
    } else if (keys.is_empty()) {
      softmax.end_empty();
    }
    // Of the four lanes that share their rows, each writes the log-sum-exp of one.
    const int own = own_thread() % 4;
    float own_top = 0;
    float own_sum = 0;
    SCANT_DETAIL_CUDA_UNROLL
    for (int r = 0; r < lane_rows; ++r) {
      const float sum = softmax.sum(r);
      loop_.out.multiply_row(r, 1 / sum);  // for a bad list, NaN
      own_top = r == own ? softmax.top(r) : own_top;
      own_sum = r == own ? sum : own_sum;
    }
    if (!p.lse.present()) return;
    const Place at(p);
    if (own < lane_rows && own_row(own) < at.rows)
      store_lse(p.lse, at.head, at.row + own_row(own), own_top, own_sum, false);
  }

  static SCANT_DETAIL_DEVICE void fetch_vectors(const AttendParams& p) {
    const int c = 4 * own_thread();
    if (c < D) {
      store(shared_memory() + vectors_at + 4 * c, words_of(load_wide<4>(p.bias.first, 0, c)));
      if (p.state.z.present()) {
        copy_async_16(shared_memory() + vectors_at + 4 * (D + c), p.state.z.at(Place(p).head / p.group).at(0, c), 16);
      }
    }
    commit_copies();
  }

  // The means take the place of k and v, and each row's weights that of its q.
  SCANT_DETAIL_DEVICE void add_linear(const AttendParams& p) {
    using Row = TileRow<Tile>;
    uint8_t* shared = shared_memory();
    fetch_rows(shared, p.state.means.at(Place(p).head / p.group).data, 2 * D, D, D);
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int iteration = 0; iteration < warp_rows / Row::in_warp; ++iteration) {
      const int r = own_thread() / 32 * warp_rows + Row::row(iteration);
      Row row(shared + q_at, r, Half::dtype);
      const float divisor = row.map(p.feature_map);
      SCANT_DETAIL_CUDA_UNROLL
      for (int i = 0; i < Row::count; i += 4) {
        const auto z = load<Words<4>>(shared + vectors_at + 4 * (D + Row::channel(i)));
        SCANT_DETAIL_CUDA_UNROLL
        for (int j = 0; j < 4; ++j) row.at[i + j] *= as_float(z.at[j]);
      }
      row.store_bf16(shared + q_at, r, inverse_of_sum(linear_epsilon * divisor + row.sum()));
    }
    loop_.add_product(shared + q_at);
    sync_block();
  }

  // The output passes through q's place in shared memory, so that it is stored in pieces of 16 bytes.
  SCANT_DETAIL_DEVICE void write(const AttendParams& p) {
    uint8_t* shared = shared_memory();
    SCANT_DETAIL_CUDA_UNROLL
    for (int n = 0; n < D / 8; ++n) {
      const int c = 8 * n + own_thread() % 4 * 2;
      const auto bias = load<Words<2>>(shared + vectors_at + 4 * c);
      SCANT_DETAIL_CUDA_UNROLL
      for (int r = 0; r < lane_rows; ++r) {
        write_outputs<2>(VectorWriter{Half::dtype, shared + q_at + Tile::at(own_row(r), 2 * c)}, [&](int j) {
          return PlainSum{loop_.out.of(r, 2 * n + j), as_float(bias.at[j])};
        });
      }
    }
    sync_block();
    const Place at(p);
    const MutMatrix out = p.out.at(at.head);
    const int byte = Tile::byte_of(own_thread());
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int r = Tile::row_of(own_thread()); r < at.rows; r += block_threads() / Tile::pieces) {
      const auto piece = load<Words<4>>(shared + q_at + Tile::at(r, byte));
      Packed<2, 8>{{piece.at[0], piece.at[1], piece.at[2], piece.at[3]}}.write(
          out.data + (at.row + r) * out.row_step + byte / 2 * out.col_step, out.col_step, 8);
    }
  }

  // The block's head and rows. They are worked out again where they are needed, so that the main loop has the
  // registers.
  struct Place {
    SCANT_DETAIL_DEVICE explicit Place(const AttendParams& p) {
      Digits place{block_index()};
      const int64_t block = place.take(p.queries.count);
      head = place.rest;
      row = block * p.queries.size;
      rows = static_cast<int>(p.queries.rows_in(block));
    }

    uint32_t head;
    int64_t row;
    int rows;
  };

  static SCANT_DETAIL_DEVICE int own_row(int r) {
    return own_thread() / 32 * warp_rows + own_thread() % 32 / 4 + 8 * r;
  }

  // Starts and commits the copies of `count` rows. Those past `existing` repeat the last.
  static SCANT_DETAIL_DEVICE void fetch_rows(uint8_t* to, const uint8_t* from, int64_t step, int count, int existing) {
    const int byte = Tile::byte_of(own_thread());
    SCANT_DETAIL_CUDA_NO_UNROLL
    for (int r = Tile::row_of(own_thread()); r < count; r += block_threads() / Tile::pieces) {
      copy_async_16(to + Tile::at(r, byte), from + (r < existing ? r : existing - 1) * step + byte, 16);
    }
    commit_copies();
  }

  Loop loop_;
};

template <class Half, int D>
SCANT_DETAIL_KERNEL(128, 2)
flash_kernel(const AttendParams p) {
  FlashBlock<MmaLoop<Half, D>>().run(p);
}

template <class Loop>
SCANT_DETAIL_WGMMA_KERNEL(Loop::threads, Loop::blocks)
wgmma_kernel([[maybe_unused]] const AttendParams p) {
  if constexpr (has_wgmma) FlashBlock<Loop>().run(p);
}

template <class Half, int D>
Status attend_with_mma(const Queue& queue, const AttendParams& p) {
  return launch_step(queue, flash_kernel<Half, D>, FlashBlock<MmaLoop<Half, D>>::grid(p), p);
}

template <class Half, int D>
Status attend_with_wgmma(const Queue& queue, const AttendParams& p) {
  using One = WgmmaLoop<Half, D, 1>;
  using Two = WgmmaLoop<Half, D, 2>;
  return p.queries.size == 64 ? launch_step(queue, wgmma_kernel<One>, FlashBlock<One>::grid(p), p)
                              : launch_step(queue, wgmma_kernel<Two>, FlashBlock<Two>::grid(p), p);
}

}  // namespace sla
}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
