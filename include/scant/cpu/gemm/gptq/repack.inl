// repack() for GPTQ: cuts the layer into strips. Unless each block of its inputs lies in one group already, it also
// sorts them by group and pads each group to whole blocks, so that the integer kernels can run.

class StripLayer {
 public:
  explicit StripLayer(const Matrix& w)
      : w_(w), sorts_(!has_block_groups(w) || w.sorted.length != 0), width_(pad_to(w.rows, 4 * strip_cols)) {}

  Status measure() { return sorts_ ? order_.measure(w_) : Status(); }

  // With tiny groups, the padding would cost more than the f32 kernels do.
  bool is_worth_it() const { return order_.length() <= 2 * round_up(w_.cols, block_codes) + 4 * block_codes; }

  // Returns the size. With null storage that is all that it does.
  int64_t place(uint8_t* storage) {
    Arena arena(storage);
    words_ = arena.take<uint32_t>(blocks() * w_.format.bits * width_);
    zeros_ = arena.take(groups() * width_);
    scales_ = arena.take(groups() * width_ * size_of(w_.format.scale));
    if (!sorts_) return arena.used();
    g_idx_ = arena.take<int32_t>(w_.cols);
    position_ = arena.take<int32_t>(w_.cols);
    input_ = arena.take<int32_t>(order_.length());
    block_group_ = arena.take<int32_t>(blocks());
    return arena.used();
  }

  void fill(const Executor& executor) {
    if (sorts_) {
      for (int64_t k = 0; k < w_.cols; ++k) g_idx_[k] = static_cast<int32_t>(w_.group_of(k));
      order_.fill(position_, input_, block_group_);
    }
    for_each_block(executor, groups(), width_, 128, chunk, copy_groups, *this);
    for_each_block(executor, blocks(), width_, 32, chunk, copy_codes, *this);
  }

  Operand operand() const {
    const GptqTensors rest{w_.format.gptq_layout(),
                           view(zeros_, {groups(), width_}),
                           sorts_ ? view(g_idx_, {w_.cols}) : View(),
                           sorts_,
                           {groups(), order_.length(), position_, input_, block_group_},
                           true};
    const Operand whole = gptq_operand(view(words_, {blocks() * w_.format.bits, width_}),
                                       view(scales_, w_.format.scale, {groups(), width_}), rest);
    return as_repacked(*whole.cropped(w_.rows, w_.cols));
  }

 private:
  int64_t groups() const { return sorts_ ? order_.groups() : w_.group_of(w_.cols - 1) + 1; }
  int64_t blocks() const { return ceil_div(sorts_ ? order_.length() : w_.cols, block_codes); }
  // How many of a block's columns are not padding.
  int64_t outputs(const Block& block) const { return min(block.col_end, w_.rows) - block.col; }

  // The block's rows are groups.
  static void copy_groups(const StripLayer& self, const Block& block) {
    const Matrix& w = self.w_;
    const int64_t size = size_of(w.format.scale);
    const int64_t cols = self.outputs(block);
    alignas(cache_line) uint32_t zeros[chunk];
    for (int64_t g = block.row; g < block.row_end; ++g) {
      const int64_t at = g * self.width_ + block.col;
      load_zeros(w, g, block.col, cols, zeros);
      for (int64_t c = 0; c < block.cols(); ++c) self.zeros_[at + c] = static_cast<uint8_t>(c < cols ? zeros[c] : 0);
      std::memset(self.scales_ + at * size, 0, static_cast<std::size_t>(block.cols() * size));
      copy_elements(self.scales_ + at * size, size, w.scale + g * w.scale_col_step + block.col * w.scale_row_step,
                    w.scale_row_step, w.format.scale, cols);
    }
  }

  // The block's rows are blocks of codes.
  static void copy_codes(const StripLayer& self, const Block& block) {
    const int bits = self.w_.format.bits;
    alignas(cache_line) uint32_t codes[chunk];
    for (int64_t t = block.row; t < block.row_end; ++t) {
      BlockWords words;
      for (int64_t i = 0, at = t * block_codes; i < block_codes; ++i, ++at) {
        const int64_t k = self.sorts_ ? self.input_[at] : at;
        if (k < 0 || k >= self.w_.cols) continue;
        load_codes(self.w_, k, block.col, self.outputs(block), codes);
        words.place(strip_kind(bits), i, codes, self.outputs(block));
      }
      for (int64_t c = 0; c < block.cols(); c += strip_cols) {
        uint32_t* to = self.words_ + ((block.col + c) * self.blocks() + t * strip_cols) * bits;
        for (int j = 0; j < bits; ++j) std::memcpy(to + j * strip_cols, words.rows[j] + c, 4 * strip_cols);
      }
    }
  }

  const Matrix& w_;
  bool sorts_;
  int64_t width_;
  GroupOrder order_;
  uint32_t* words_ = nullptr;
  uint8_t* zeros_ = nullptr;
  uint8_t* scales_ = nullptr;
  int32_t* g_idx_ = nullptr;
  int32_t* position_ = nullptr;
  int32_t* input_ = nullptr;
  int32_t* block_group_ = nullptr;
};

inline int64_t strip_bytes(const Matrix& w) {
  StripLayer layer(w);
  if ((w.strip_step != 0 && has_block_groups(w)) || !layer.measure().ok() || !layer.is_worth_it()) return 0;
  return layer.place(nullptr);
}

inline Result<Operand> cut_into_strips(const Executor& executor, const Matrix& w, uint8_t* storage) {
  StripLayer layer(w);
  SCANT_DETAIL_TRY(layer.measure());
  layer.place(storage);
  layer.fill(executor);
  return layer.operand();
}

inline constexpr RepackSteps into_strips{strip_bytes, cut_into_strips};
