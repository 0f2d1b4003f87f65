// The tables over format families: each is a switch with no default, so the compiler names those that lack a family.

// clang-format off
#include "scant/cpu/formats/pieces.inl"
#include "scant/cpu/formats/dense.inl"
#include "scant/cpu/formats/narrow.inl"
#include "scant/cpu/formats/fp8.inl"
#include "scant/cpu/formats/fp4.inl"
#include "scant/cpu/formats/integer.inl"
#include "scant/cpu/formats/gptq.inl"
#include "scant/cpu/formats/byte_scales.inl"
#include "scant/cpu/formats/bf16_to_fp4.inl"
// clang-format on

inline void widen(const Matrix& m, const Piece& piece, Fold fold, float* out) {
  const DType element = m.format.element;
  switch (m.format.family) {
    case Family::dense:
      if (element == DType::e8m0) return widen_as<E8m0Decoder>(m, piece, fold, out);  // in a cast
      return visit_dense(element, [&](auto decoder) { widen_as<decltype(decoder)>(m, piece, fold, out); });
    case Family::fp8:
      if (element == DType::e4m3) return widen_as<E4m3Decoder>(m, piece, fold, out);
      if (element == DType::e5m2) return widen_as<E5m2Decoder>(m, piece, fold, out);
      break;
    case Family::fp4: return widen_as<E2m1Decoder>(m, piece, fold, out);
    case Family::integer: return widen_as<Int8Decoder>(m, piece, fold, out);
    case Family::gptq: return widen_gptq(m, piece, out);  // always with its scales
  }
  for (int64_t i = 0; i < piece.count; ++i) write(out + i, f32_nan);
}

// Null for a format that write_codes() does not serve.
inline Encoder encoder_of(const Format& format, bool careful) {
  switch (format.family) {
    case Family::fp8:
      if (format.element == DType::e4m3) return narrow_encoder<DType::e4m3>(careful);
      if (format.element == DType::e5m2) return narrow_encoder<DType::e5m2>(careful);
      break;
    case Family::fp4: return narrow_encoder<DType::e2m1>(careful);
    case Family::integer: return encode_int8;
    case Family::dense:
    case Family::gptq: break;
  }
  return nullptr;
}

// The quantizer of a format that has_byte_scales(), in tasks of `height` rows.
inline void quantize_byte_scaled(const Executor& executor, const QuantizeProblem& p, int64_t height) {
  switch (p.y.format.family) {
    case Family::fp8: return quantize_with_byte_scales(executor, p, height);
    case Family::fp4: return quantize_to_fp4(executor, p, height);
    case Family::dense:
    case Family::integer:
    case Family::gptq: return;
  }
}

// Whether the codes are evenly spaced integers, and not floats.
constexpr bool has_integer_codes(Family family) {
  switch (family) {
    case Family::integer:
    case Family::gptq: return true;
    case Family::dense:
    case Family::fp8:
    case Family::fp4: break;
  }
  return false;
}

// Decodes a weight in the order in which it is stored, with all its scales. A line is a row, or in a transposed format
// an input. The reader takes values [first, first + count) of each, which are at most a chunk.
class LineReader {
 public:
  // Rows lie too far apart for the hardware's prefetcher, so reading one prefetches the one `ahead` rows down.
  LineReader(const Matrix& w, int64_t first, int64_t count, int64_t ahead)
      : w_(w), first_(first), count_(count), ahead_(ahead), gptq_(w, first, count) {}

  // Fills whole vectors, and if the lines are rows whole float_steps.
  SCANT_DETAIL_INLINE void read(int64_t line, float* out) {
    switch (w_.format.family) {
      case Family::dense:
      case Family::fp8:
      case Family::fp4:
      case Family::integer:
        prefetch_bytes<3>(w_.at(line, first_), ahead_ * w_.row_step, stored_bytes(w_.format.element, count_) + 1);
        return widen(w_, {line, first_, count_}, Fold::all, out);
      case Family::gptq: return gptq_.decode(line, out);
    }
  }

 private:
  const Matrix& w_;
  int64_t first_;
  int64_t count_;
  int64_t ahead_;
  GptqFloats gptq_;
};

// Stores the codes of consecutive lines, which come one in each word.
class LineWriter {
 public:
  void write(const Format& format, const uint32_t* codes, const MutMatrix& out, const Piece& piece) {
    uint8_t bytes[chunk];
    const int first = out.nibble_shift(0);
    switch (format.family) {
      case Family::fp8:
      case Family::integer:
        for (int64_t i = 0; i < piece.count; ++i) bytes[i] = static_cast<uint8_t>(codes[i]);
        return commit(out, piece, bytes);
      case Family::fp4:
        for (int64_t i = 0; 2 * i < piece.count; ++i)
          bytes[i] = static_cast<uint8_t>(codes[2 * i] << first | codes[2 * i + 1] << (4 - first));
        return commit(out, piece, bytes);
      case Family::gptq: return gptq_.write_input(format, codes, out, piece);
      case Family::dense: return;  // it has no codes
    }
  }

 private:
  BlockWords gptq_;
};

// The most rows that decode_transposed() takes, in whole float_steps.
inline constexpr int64_t max_transposed_rows = 128;

// For a weight whose lines are inputs: out[c * step + i] = value part.row + c of line part.col + i, padded with zeros
// to `depth` inputs and to whole vectors of rows. `transit` holds `lanes` lines.
inline void decode_transposed(const Matrix& w, const Block& part, int64_t depth, float* transit, float* out,
                              int64_t step) {
  LineReader lines(w, part.row, part.rows(), 16);
  for (int64_t k = 0; k < depth; k += lanes) {
    for (int64_t i = 0; i < lanes; ++i) {
      if (k + i < part.cols()) {
        lines.read(part.col + k + i, transit + i * max_transposed_rows);
      } else {
        std::memset(transit + i * max_transposed_rows, 0, max_transposed_rows * sizeof(float));
      }
    }
    transpose_rows(transit, max_transposed_rows, part.rows(), out + k, step);
  }
}
