// The rows of the kernel table. A product takes the first that suits it, so the choice depends on layouts and sizes
// alone, never on values or threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "scant/cpu/gemm/driver.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

// The form in which a kernel wants x. The int16 forms round it, so their results go through the guard.
enum class XForm : uint8_t {
  f32,
  bf16,
  int16,
  int16_by_16,  // with a scale for each 16 values
  int8,         // only on request
};

constexpr bool is_guarded(XForm form) { return form == XForm::int16 || form == XForm::int16_by_16; }

// Whether x may be given this form: it loses nothing, or the guard watches what it loses.
inline bool admits(const MatmulProblem& p, XForm form) {
  const Format x = p.x_format();
  const bool may_round = !p.full_precision && (!x.has_scales() || x.block_cols == 128);
  switch (form) {
    case XForm::f32: return true;
    case XForm::int8: return p.int8_x;
    case XForm::int16: return may_round;
    case XForm::int16_by_16: return may_round || x.block_cols == 16;
    case XForm::bf16:
      // bf16 holds any code, and any code times a one-byte scale. It would round those with an f32 scale for each 128.
      if (x.has_scales()) return x.block_cols != 128;
      return x.element == DType::bf16 && p.w.format.element == DType::bf16 && p.w.has_contiguous_rows();
  }
  return false;
}

// How repack() rewrites a weight that a row cannot read as it lies. The size is 0 where that would not help.
struct RepackSteps {
  int64_t (*bytes)(const Matrix& w);
  Result<Operand> (*run)(const Executor&, const Matrix& w, uint8_t* storage);
};

struct MatmulRow {
  const char* name;
  // Gives null for formats and strides that the row does not read. It is null on a target that lacks the row's
  // features.
  const MatmulKernel* (*kernel_for)(const Matrix& w);
  XForm x_form;
  int64_t min_m;
  int64_t max_m;
  int64_t (*worker_floats)(int64_t rows);  // one thread's scratch, for a slab of at most this many rows
  const RepackSteps* repack = nullptr;
};

// The rows of one format family, the best first.
struct MatmulRows {
  const MatmulRow* first = nullptr;
  std::size_t count = 0;

  const MatmulRow* begin() const { return first; }
  const MatmulRow* end() const { return first + count; }
};

// One target's table, and the other steps of a matmul that are compiled for its ISA.
struct MatmulSteps {
  MatmulRows (*rows_of)(Family);
  void (*quantize)(const Executor&, const QuantizeProblem&);
  int64_t (*pick_inexact_rows)(const Executor&, const Slab&);
  bool (*has_outliers)(const Matrix& w);
  void (*combine)(const Executor&, const CombineProblem&);
};

// What a plan keeps in its notes.
struct MatmulChoice {
  const MatmulRow* row = nullptr;
  const MatmulKernel* kernel = nullptr;  // null if no row suits the problem
  // That of the family's greediest row, so that it also holds for fewer rows, other strides and the guard's pass.
  int64_t worker_floats = 0;
};

SCANT_DETAIL_NOINLINE inline MatmulChoice choose_kernel(const MatmulSteps& steps, const MatmulProblem& p) {
  MatmulChoice choice;
  const int64_t rows = padded_slab_rows(p.x.rows);
  for (const MatmulRow& row : steps.rows_of(p.w.format.family)) {
    choice.worker_floats = max(choice.worker_floats, row.worker_floats(rows));
    if (choice.kernel != nullptr || row.kernel_for == nullptr || p.x.rows < row.min_m || p.x.rows > row.max_m) continue;
    const MatmulKernel* kernel = row.kernel_for(p.w);
    if (kernel != nullptr && admits(p, row.x_form)) choice = {&row, kernel, choice.worker_floats};
  }
  return choice;
}

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
