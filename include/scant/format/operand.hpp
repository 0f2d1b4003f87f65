// A matrix as matmul takes it: dense, or codes together with their scales.
#pragma once

#include <cstdint>

#include "scant/core/view.hpp"
#include "scant/format/families.hpp"

namespace scant {

class Operand;
Result<Operand> scaled(Layout layout, const View& data, const View& scale, const View& global_scale = {});

namespace detail {
struct GptqTensors {
  GptqLayout layout{};
  View qzeros{};
  View g_idx{};
  bool scattered = false;  // g_idx is not known to be the default one
  SortedRows sorted{};
  bool in_strips = false;
};

bool is_repacked(const Operand& operand);
Operand as_repacked(Operand operand);
Operand gptq_operand(const View& qweight, const View& scales, const GptqTensors& rest);
const GptqTensors& gptq_tensors(const Operand& operand);

struct RecordTensors {
  View records;
  View scale;
  View global_scale{};
  SortedRows sorted{};
};

// The weight w, as these tensors hold it.
Operand record_operand(const Matrix& w, const Records& records, const RecordTensors& parts);
const Records& records_of(const Operand& operand);

}  // namespace detail

// Owns nothing, and reads nothing until it is used: scales may change between calls.
class Operand {
 public:
  // Absent; every op refuses it.
  Operand() = default;
  // A dense matrix [R, K] in f32, f16 or bf16. For one stored as [K, R], pass view.transposed().
  Operand(const View& dense) : data_(dense), layout_{dense.dtype(), Scaling::none} {
    if (dense.rank() < 2) return;
    rows_ = dense.shape()[dense.rank() - 2];
    cols_ = dense.shape()[dense.rank() - 1];
  }
  Operand(const MutView& dense) : Operand(View(dense)) {}

  Layout layout() const { return layout_; }
  // The logical size, counted in values.
  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  // How many matrices a stack holds; 0 for a single matrix.
  int64_t experts() const { return data_.rank() == 3 ? data_.shape()[0] : 0; }

  // As stored, padding included.
  const View& data() const { return data_; }
  const View& scale() const { return scale_; }
  const View& global_scale() const { return global_scale_; }

  // Where layout().scaling is Scaling::gptq. Then data() is qweight, and scale() is scales. A repacked layer gives
  // no qzeros, so that its parts cannot be taken for a file's.
  GptqLayout gptq_layout() const { return gptq_.layout; }
  View qzeros() const { return gptq_.sorted.length == 0 && !gptq_.in_strips ? gptq_.qzeros : View(); }
  const View& g_idx() const { return gptq_.g_idx; }

  // The size of all its tensors, padding included.
  int64_t bytes() const {
    int64_t sum = 0;
    for (const View* part : {&data_, &scale_, &global_scale_, &gptq_.qzeros, &gptq_.g_idx}) {
      sum += part->size() * size_of(part->dtype());
    }
    return sum;
  }

  // One matrix of a stack.
  Result<Operand> expert(int64_t index) const {
    if (index < 0 || index >= experts()) {
      return detail::refuse("expert", "index is ", index, ", but the operand is a stack of ", experts(), " experts");
    }
    Operand one = *this;
    one.data_ = data_.at(index);
    one.scale_ = scale_.at(index);
    one.gptq_.qzeros = gptq_.qzeros.at(index);
    one.gptq_.g_idx = gptq_.g_idx.at(index);
    if (global_scale_.size() > 1) one.global_scale_ = global_scale_.at(index);
    return one;
  }

  // The top left [rows, cols] of a matrix that its file pads. The rest never enters a result.
  Result<Operand> cropped(int64_t rows, int64_t cols) const {
    if (rows < 0 || rows > rows_ || cols < 0 || cols > cols_) {
      return detail::refuse("cropped", "the shape is ", Dims{rows, cols}, ", but must be from [0, 0] to ",
                            Dims{rows_, cols_});
    }
    Operand part = *this;
    part.rows_ = rows;
    part.cols_ = cols;
    if (records_.bytes != 0) return part;
    part.repacked_ = repacked_ && cols == cols_ && (rows == rows_ || layout_.scaling == Scaling::gptq);
    return part;
  }

 private:
  friend Result<Operand> scaled(Layout layout, const View& data, const View& scale, const View& global_scale);
  friend bool detail::is_repacked(const Operand& operand);
  friend Operand detail::as_repacked(Operand operand);
  friend Operand detail::gptq_operand(const View& qweight, const View& scales, const detail::GptqTensors& rest);
  friend const detail::GptqTensors& detail::gptq_tensors(const Operand& operand);
  friend Operand detail::record_operand(const detail::Matrix& w, const detail::Records& records,
                                        const detail::RecordTensors& parts);
  friend const detail::Records& detail::records_of(const Operand& operand);

  View data_;
  View scale_;
  View global_scale_;
  detail::GptqTensors gptq_;
  detail::Records records_;
  Layout layout_{DType::f32, Scaling::none};
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  bool repacked_ = false;
};

namespace detail {

inline bool is_repacked(const Operand& operand) { return operand.repacked_; }

inline Operand as_repacked(Operand operand) {
  operand.repacked_ = true;
  return operand;
}

// In a stack, each of the tensors has a leading axis.
inline Operand gptq_operand(const View& qweight, const View& scales, const GptqTensors& rest) {
  const int stacked = qweight.rank() == 3 ? 1 : 0;
  Operand operand(qweight);
  operand.layout_ = {DType::i32, Scaling::gptq};
  operand.scale_ = scales;
  operand.gptq_ = rest;
  operand.rows_ = qweight.shape()[stacked + 1];
  operand.cols_ =
      rest.g_idx.present() ? rest.g_idx.shape()[stacked] : qweight.shape()[stacked] / rest.layout.bits * block_codes;
  return operand;
}

inline const GptqTensors& gptq_tensors(const Operand& operand) { return operand.gptq_; }

inline Operand record_operand(const Matrix& w, const Records& records, const RecordTensors& parts) {
  Operand operand(parts.records);
  operand.layout_ = w.format.layout();
  operand.scale_ = parts.scale;
  operand.global_scale_ = parts.global_scale;
  if (w.format.has_zero_points) operand.gptq_.layout = w.format.gptq_layout();
  operand.gptq_.sorted = parts.sorted;
  operand.records_ = records;
  operand.rows_ = w.rows;
  operand.cols_ = w.cols;
  return as_repacked(operand);
}

inline const Records& records_of(const Operand& operand) { return operand.records_; }

inline Format format_of(const Operand& operand) {
  if (operand.layout().scaling != Scaling::gptq) return format_of(operand.layout());
  return format_of(operand.gptq_layout(), operand.scale().dtype());
}

inline Matrix gptq_matrix(const Operand& operand) {
  const auto bytes = [](const View& v) { return static_cast<const uint8_t*>(v.data()); };
  const auto step = [](const View& v, int axis) { return v.strides()[axis] * size_of(v.dtype()); };
  const GptqTensors& t = gptq_tensors(operand);
  Matrix m{bytes(operand.data()), 0, 0, step(operand.data(), 1), step(operand.data(), 0), format_of(operand)};
  m.scale = bytes(operand.scale());
  m.scale_row_step = step(operand.scale(), 1);
  m.scale_col_step = step(operand.scale(), 0);
  m.stored_rows = operand.data().shape()[1];
  m.zeros = bytes(t.qzeros);
  m.zeros_group_step = step(t.qzeros, 0);
  m.zeros_word_step = step(t.qzeros, 1);
  m.g_idx = t.scattered ? bytes(t.g_idx) : nullptr;
  m.g_idx_step = t.scattered ? step(t.g_idx, 0) : 0;
  m.sorted = t.sorted;
  if (t.in_strips) {
    m.col_step = 4 * strip_cols;
    m.strip_step = operand.data().shape()[0] * m.col_step;
  }
  return m;
}

inline Matrix record_matrix(const Operand& operand) {
  const auto bytes = [](const View& v) { return v.size() != 0 ? static_cast<const uint8_t*>(v.data()) : nullptr; };
  Matrix m{bytes(operand.data()), operand.rows(), operand.cols(), operand.data().shape()[1], 0, format_of(operand)};
  m.scale = bytes(operand.scale());
  m.global_scale = bytes(operand.global_scale());
  m.repacked = true;
  m.records = records_of(operand);
  m.sorted = gptq_tensors(operand).sorted;
  return m;
}

inline Matrix matrix_of(const Operand& operand) {
  if (records_of(operand).bytes != 0) return record_matrix(operand);
  Matrix m = operand.layout().scaling == Scaling::gptq
                 ? gptq_matrix(operand)
                 : matrix_of(format_of(operand.layout()), operand.data(), operand.scale(), operand.global_scale());
  m.rows = operand.rows();
  m.cols = operand.cols();
  m.repacked = is_repacked(operand);
  return m;
}

// Cropping K clears the flag that promises zero padding, but a GPTQ layer keeps its order.
inline bool comes_from_repack(const Operand& operand) {
  return is_repacked(operand) || gptq_tensors(operand).sorted.length != 0 || gptq_tensors(operand).in_strips;
}

}  // namespace detail

}  // namespace scant
