// The rows of the kernel table, and the matmul that runs from it: prepare() takes the first row that suits the problem
// and notes it in the plan. The choice depends on layouts and sizes alone, never on values or threads.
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
  // Null for formats and strides that the row does not read, and on a target that lacks the row's features.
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
};

// What a plan keeps in its notes.
struct MatmulChoice {
  const MatmulRow* row = nullptr;
  const MatmulKernel* kernel = nullptr;  // null if no row suits the problem
  // That of the family's greediest row, so that it also holds for fewer rows, other strides and the guard's pass.
  int64_t worker_floats = 0;
};

inline MatmulChoice choose_kernel(const MatmulSteps& steps, const MatmulProblem& p) {
  MatmulChoice choice;
  const int64_t rows = MatmulScratch::padded_rows(p);
  for (const MatmulRow& row : steps.rows_of(p.w.format.family)) {
    choice.worker_floats = max(choice.worker_floats, row.worker_floats(rows));
    if (choice.kernel != nullptr || p.x.rows < row.min_m || p.x.rows > row.max_m) continue;
    const MatmulKernel* kernel = row.kernel_for(p.w);
    if (kernel != nullptr && admits(p, row.x_form)) choice = {&row, kernel, choice.worker_floats};
  }
  return choice;
}

inline bool prepare_matmul(const MatmulSteps& steps, int workers, const MatmulProblem& p, Plan& plan) {
  if (p.is_empty()) return true;
  const MatmulChoice choice = choose_kernel(steps, p);
  write(plan.notes, choice);
  Arena arena(nullptr);
  if (p.quantize_x) activation_quantizer(p, arena);
  const MatmulScratch parts(p, workers, choice.worker_floats, arena);
  plan.scratch_bytes = arena.used();
  return choice.kernel != nullptr;
}

inline void run_matmul(const MatmulSteps& steps, const Executor& executor, const MatmulProblem& p, MatmulChoice chosen,
                       uint8_t* memory) {
  // The plan cannot hold this kernel, since the values decide which rows need it.
  const auto in_f32 = [&](int64_t rows) {
    MatmulProblem exact = p;
    exact.x.rows = rows;
    exact.full_precision = true;
    return choose_kernel(steps, exact);
  };
  Arena arena(memory);
  Matrix x = p.x;
  if (p.quantize_x) {
    const QuantizeProblem step = activation_quantizer(p, arena);
    steps.quantize(executor, step);
    x = as_input(step.y);
  }
  const MatmulScratch scratch(p, worker_count(executor), chosen.worker_floats, arena);
  if (chosen.row->x_form == XForm::int16 && steps.has_outliers(p.w)) chosen = in_f32(x.rows);
  // Returns how many of the slab's rows the guard has picked.
  const auto run_slab = [&](const MatmulChoice& choice, int64_t first, int64_t rows, const int32_t* offsets) {
    const bool rounds = is_guarded(choice.row->x_form);
    const int64_t row_bytes = ceil_div(stored_depth(p.w), chunk) * choice.kernel->packed_bytes_per_chunk;
    GuardNotes notes = rounds ? scratch.guard : GuardNotes{};
    notes.step = choice.kernel->block_step;
    const Slab slab{p, x, first, rows, scratch.packed, row_bytes, scratch.row_factors, notes, offsets};
    SlabJob(*choice.kernel, slab, scratch, worker_count(executor)).run(executor);
    return rounds && offsets == nullptr ? steps.pick_inexact_rows(executor, slab) : 0;
  };
  const int64_t height = round_up(ceil_div(x.rows, ceil_div(x.rows, slab_rows)), chosen.kernel->group_rows);
  for (int64_t first = 0; first < x.rows; first += height) {
    const int64_t inexact = run_slab(chosen, first, min(height, x.rows - first), nullptr);
    if (inexact != 0) run_slab(in_f32(inexact), first, inexact, scratch.guard.picked);
  }
}

template <const MatmulSteps& Steps>
struct CpuMatmul {
  static bool prepare(const ContextState& state, const MatmulProblem& p, Plan& plan, Text* why) {
    if (prepare_matmul(Steps, worker_count(state.executor()), p, plan)) return true;
    if (why == nullptr) return false;
    why->add("has no kernel for w in ", p.w.format);
    if (Steps.rows_of(p.w.format.family).count == 0)
      why->add(", since the Formats of cpu::context() leave out ", name_of(p.w.format.family));
    return false;
  }

  // Fewer rows or other strides may suit another row of the table.
  static Status refit(const ContextState& state, const MatmulProblem& p, Plan& plan) {
    return prepare(state, p, plan, nullptr) ? Status() : refuse("matmul", "the plan has no kernel for this call");
  }

  static void describe(const ContextState& /*state*/, const MatmulProblem& /*p*/, const Plan& plan, Text& text) {
    text.add(read<MatmulChoice>(plan.notes).row->name);
  }

  static Status run(const ContextState& state, const MatmulProblem& p, const Plan& plan, uint8_t* scratch) {
    run_matmul(Steps, state.executor(), p, read<MatmulChoice>(plan.notes), scratch);
    return {};
  }

  static const RepackSteps* repack_steps(const Matrix& w) {
    for (const MatmulRow& row : Steps.rows_of(w.format.family)) {
      if (row.repack != nullptr) return row.repack;
    }
    return nullptr;
  }

  static int64_t repacked_bytes(const ContextState& /*state*/, const Matrix& w) {
    const RepackSteps* steps = repack_steps(w);
    return steps != nullptr ? steps->bytes(w) : 0;
  }

  // Only for a weight whose repacked_bytes() is not 0.
  static Result<Operand> repack(const ContextState& state, const Matrix& w, uint8_t* storage) {
    return repack_steps(w)->run(state.executor(), w, storage);
  }

  static constexpr MatmulKernels kernels{prepare, refit, describe, run, repacked_bytes, repack};
};

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
