// Applying adapters in two steps: "shrink" makes x A for every row, and "expand" takes that through B into y.
// A single row is bound by memory, and reads both factors in place. Rows that share an adapter go through tiles.

inline void shrink_row(const Matrix& x, int64_t row, const FactorLines& a, const Block& block, float* values,
                       float* hidden) {
  constexpr int64_t length = 16 * chunk;  // of x as floats, which stays in L1
  for (int64_t k = block.row; k < block.row_end; k += length) {
    const int64_t end = min(k + length, block.row_end);
    for (int64_t i = k; i < end; i += chunk) widen(x, {row, i, min(chunk, end - i)}, Fold::none, values + (i - k));
    add_row_product(a, {k, end, block.col, block.col_end}, values, hidden);
  }
}

// Vectors lie along the rank, in strips of tile_rows, and x is broadcast. The sums lie as [tile_cols rows][strip][row].
inline void shrink_tiles(const LoraSlab& slab, const LoraTask& task, int64_t segment, const FactorLines& a,
                         const Block& block, const LoraWorker& worker) {
  const Matrix& x = slab.p.x;
  const int64_t rank = pad_to(block.cols(), lanes);
  const auto width = [&](int64_t j) { return min(tile_rows, rank - j); };
  std::memset(worker.sums, 0, static_cast<std::size_t>(4 * round_up(task.rows, tile_cols) * rank));
  std::memset(worker.left, 0, 4 * tile_cols * chunk);
  for (int64_t k = block.row; k < block.row_end; k += chunk) {
    const int64_t count = min(chunk, block.row_end - k);
    for (int64_t j = 0; j < rank; j += tile_rows)
      pack_block(a, {k, k + count, j, min(j + tile_rows, block.col_end)}, worker.panel + j * chunk, width(j));
    for (int64_t first = 0; first < task.rows; first += tile_cols) {
      const int64_t rows = min(tile_cols, task.rows - first);
      for (int64_t r = 0; r < rows; ++r) {
        const int64_t row = slab.row(task.first + first + r);
        if (x.has_contiguous_rows()) prefetch_bytes(x.at(row, k), chunk * x.col_step, chunk * x.col_step);
        widen(x, {row, k, count}, Fold::none, worker.left + r * chunk);
      }
      for (int64_t j = 0; j < rank; j += tile_rows) {
        const float* strip = worker.panel + j * chunk;
        tile_row_of<F32Math>(width(j) / lanes, strip, {strip}, {worker.left, worker.left, rows, pad_to(count, 4)},
                             worker.sums + first * rank + j * tile_cols);
      }
    }
  }
  for (int64_t r = 0; r < task.rows; ++r) {
    const float* sums = worker.sums + r / tile_cols * tile_cols * rank;
    for (int64_t j = 0; j < rank; j += lanes) {
      const int64_t strip = j / tile_rows * tile_rows;
      // An infinity in x would make NaN of the padding.
      const I sum = load<I>(sums + strip * tile_cols + r % tile_cols * width(strip) + j - strip);
      store(slab.hidden(segment, task.first + r) + j, sum & first_lanes(block.cols() - j));
    }
  }
}

inline void shrink(const LoraSlab& slab, const LoraTask& task, int64_t segment, int64_t begin, int64_t end,
                   const LoraWorker& worker) {
  const SlotState slot = slab.slot(task);
  if (slot.rank == 0) return;
  const FactorLines a(slot.a_matrix());
  const Block block{begin, end, 0, slot.rank};
  if (task.rows > 1) return shrink_tiles(slab, task, segment, a, block, worker);
  float* hidden = slab.hidden(segment, task.first);
  for (int64_t j = 0; j < slot.rank; j += lanes) store(hidden + j, F{});
  shrink_row(slab.p.x, slab.row(task.first), a, block, worker.left, hidden);
}

// In place of shrink(), for an embedding.
inline void look_up_rows(const LoraSlab& slab, const LoraTask& task, int64_t segment, int64_t /*begin*/,
                         int64_t /*end*/, const LoraWorker& worker) {
  const SlotState slot = slab.slot(task);
  const Matrix a = slot.a_matrix();
  for (int64_t place = task.first; place < task.first + task.rows; ++place) {
    const int64_t token = read<int32_t>(slab.p.x.at(slab.row(place), 0));
    for (int64_t j = 0; j < slot.rank; j += chunk) {
      const int64_t count = min(chunk, slot.rank - j);
      widen(a, {token, j, count}, Fold::none, worker.left);
      std::memcpy(slab.hidden(segment, place) + j, worker.left, static_cast<std::size_t>(4 * pad_to(count, lanes)));
    }
  }
}

// Adds up the segments of each row's x A, and lays the result out as [chunk of the rank][`height` rows][chunk].
inline void join_segments(const LoraSlab& slab, const LoraTask& task, int64_t rank, int64_t height, float* left) {
  for (int64_t r = 0; r < min(round_up(task.rows, tile_height), height); ++r) {
    for (int64_t j = 0; j < rank; j += lanes) {
      F sum{};
      for (int64_t s = 0; r < task.rows && s < slab.segments(); ++s) sum += load<F>(slab.hidden(s, task.first + r) + j);
      store(left + (j / chunk * height + r) * chunk + j % chunk, sum);
    }
  }
}

// sums = sums * factor + a piece of a quantized embedding, which leaves the output writer only the rounding.
SCANT_DETAIL_NOINLINE inline void add_embedding(const Matrix& table, const Piece& piece, float factor, float* sums) {
  alignas(cache_line) float values[chunk];
  for (int64_t k = 0; k < piece.count; k += chunk) {
    const int64_t count = min(chunk, piece.count - k);
    widen(table, {piece.row, piece.k + k, count}, Fold::all, values);
    for (int64_t i = 0; i < count; i += lanes)
      store(sums + k + i, multiply_add(load<F>(sums + k + i), floats(factor), load<F>(values + i)));
  }
}

inline void expand(const LoraSlab& slab, const LoraTask& task, int64_t /*part*/, int64_t begin, int64_t end,
                   const LoraWorker& worker) {
  const LoraProblem& p = slab.p;
  const SlotState slot = slab.slot(task);
  const bool decodes = !p.embeddings.is_dense();
  Matrix addend = decodes ? Matrix() : p.embeddings;
  if (p.accumulate) addend = as_input(p.y);
  const float factor = p.strength * slot.scale;
  OutputRow rows[lora_task_rows];
  for (int64_t r = 0; r < task.rows; ++r) {
    const int64_t row = slab.row(task.first + r);
    rows[r] = {row, p.embeddings.rows != 0 ? read<int32_t>(p.x.at(row, 0)) : row, decodes ? 1.0F : factor};
  }
  join_segments(slab, task, slot.rank, task.rows > 1 ? lora_task_rows : 1, worker.left);
  const Matrix b = slot.b_matrix();
  const FactorLines lines(b);
  for (int64_t col = begin; col < end; col += lora_panel_cols) {
    const int64_t cols = min(lora_panel_cols, end - col);
    if (task.rows > 1) {
      const RightPanel panel(slot.rank, col, cols, worker);
      panel.pack(b, slot.c);
      panel.multiply(p.y, addend, rows, task.rows);
      continue;
    }
    start_sums(slot.c, col, cols, worker.sums);
    if (slot.rank != 0) add_row_product(lines, {0, slot.rank, col, col + cols}, worker.left, worker.sums);
    if (decodes) add_embedding(p.embeddings, {rows[0].addend, col, cols}, factor, worker.sums);
    OutputWriter(p.y, addend).write({rows, 1, col, cols, worker.sums});
  }
}

template <LoraSlab::Step FirstStep>
Status apply(const ContextState& state, const LoraProblem& p, uint8_t* scratch) {
  Arena arena(scratch);
  LoraSlab(p, worker_count(state.executor()), arena).run(state.executor(), FirstStep, expand);
  return {};
}
