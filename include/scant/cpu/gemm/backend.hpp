// The CPU's matmul back end: prepare() notes a row of the table in the plan, and running feeds slabs to the driver.
#pragma once

#include <cstdint>

#include "scant/cpu/gemm/experts.hpp"

namespace scant::detail {
inline namespace SCANT_DETAIL_BUILD {

inline int64_t slab_bytes(const MatmulProblem& p) {
  return SlabBatch::fixed_bytes(p.w) + SlabBatch::row_bytes(p.w, padded_slab_rows(p.x.rows));
}

SCANT_DETAIL_NOINLINE inline bool prepare_matmul(const MatmulSteps& steps, const Executor& executor,
                                                 const MatmulProblem& p, Plan& plan) {
  if (p.is_empty()) return true;
  const MatmulChoice choice = choose_kernel(steps, p);
  write(plan.notes, choice);
  Arena arena(nullptr);
  if (p.quantize_x) activation_quantizer(p, arena);
  if (p.quantize_x) arena.take<MutMatrix>(1);
  const SlabBatch batch(steps, executor, slab_bytes(p), choice.worker_floats, arena);
  plan.scratch_bytes = arena.used();
  return choice.kernel != nullptr;
}

inline void run_products(const MatmulSteps& steps, const Executor& executor, const Product* products, int count,
                         uint8_t* memory) {
  const auto choice_of = [&](int i) { return read<MatmulChoice>(products[i].plan.notes); };
  Arena arena(memory);
  MutMatrix* quantized[max_products] = {};
  int64_t capacity = 0;
  int64_t worker_floats = 0;
  for (int i = 0; i < count; ++i) {
    const MatmulProblem& p = products[i].p;
    capacity += slab_bytes(p);
    worker_floats = max(worker_floats, choice_of(i).worker_floats);
    if (p.quantize_x && i != 0 && p.x_format() == products[i - 1].p.x_format()) {
      quantized[i] = quantized[i - 1];
    } else if (p.quantize_x) {
      const QuantizeProblem step = activation_quantizer(p, arena);
      steps.quantize(executor, step);
      quantized[i] = new (arena.take<MutMatrix>(1)) MutMatrix(step.y);
    }
  }
  SlabBatch batch(steps, executor, capacity, worker_floats, arena);
  const int64_t rows = products[0].p.x.rows;
  const int64_t height = slab_height(rows, *choice_of(0).kernel);
  for (int64_t first = 0; first < rows; first += height) {
    for (int i = 0; i < count; ++i) {
      MatmulProblem p = products[i].p;
      if (std::exchange(p.quantize_x, false)) p.x = as_input(*quantized[i]);
      batch.add(p, choice_of(i), {first, min(height, rows - first)});
    }
  }
  batch.run();
}

template <const MatmulSteps& Steps>
struct CpuMatmul {
  static bool prepare(const ContextState& state, const MatmulProblem& p, Plan& plan, Text* why) {
    if (prepare_matmul(Steps, state.executor(), p, plan)) return true;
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
    const Product only{p, plan};
    return run_each(state, &only, 1, scratch);
  }

  static Status run_each(const ContextState& state, const Product* products, int count, uint8_t* scratch) {
    run_products(Steps, state.executor(), products, count, scratch);
    return {};
  }

  static Status combine(const ContextState& state, const CombineProblem& p) {
    Steps.combine(state.executor(), p);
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

  static constexpr MatmulKernels kernels{
      prepare,        refit,  describe,           run,     combine, &CpuExperts<Steps>::kernels,
      repacked_bytes, repack, write_bias_on_host, nullptr, nullptr, run_each};
};

}  // namespace SCANT_DETAIL_BUILD
}  // namespace scant::detail
