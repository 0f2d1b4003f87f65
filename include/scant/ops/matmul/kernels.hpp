// What a back end of the matmul family is given and provides. Problems are already checked.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "scant/core/arena.hpp"
#include "scant/core/executor.hpp"
#include "scant/core/routes.hpp"
#include "scant/ops/matmul/options.hpp"
#include "scant/ops/quant/kernels.hpp"

namespace scant::detail {

// Options that change a result. The bits below them are the format families.
enum MatmulFeature : uint32_t {
  feature_bias = 1U << family_count,
  feature_quantize_activations = feature_bias << 1U,
  feature_full_precision = feature_bias << 2U,
  // A back end that lacks these two gets the bare product, and then a CombineProblem.
  feature_activation = feature_bias << 3U,
  feature_addend = feature_bias << 4U,
};

inline const char* matmul_feature_name(int bit) {
  constexpr const char* options[] = {"bias", "quantize_activations", "full_precision", "activation", "addend"};
  return bit < family_count ? family_feature_name(bit) : options[bit - family_count];
}

struct MatmulProblem {
  Matrix x;
  Matrix w;
  MutMatrix y;
  Matrix bias;  // [1, N]; no rows if absent
  Activation activation;
  Matrix addend;  // like y; no rows if absent
  bool quantize_x = false;
  const void* input_scale = nullptr;
  ScaleRounding rounding = ScaleRounding::rceil;
  bool fast_accum = false;
  bool full_precision = false;
  bool int8_x = false;    // a kernel may round x to int8
  bool reuses_x = false;  // the scratch memory still holds x as the product before converted it
  // For preparing: the name that the caller forces, the most scratch that the call can get, and whether the plan and
  // its size must also hold for fewer rows of x.
  std::string_view forced{};
  int64_t max_scratch_bytes = 0;
  bool for_fewer_rows = false;

  bool is_empty() const { return y.rows == 0 || y.cols == 0 || w.cols == 0; }
  bool has_epilogue() const { return !is_identity(activation) || addend.rows != 0; }

  // The format of x as it is multiplied.
  Format x_format() const {
    if (!quantize_x) return x.format;
    const Layout like{w.format.element, w.format.scaling};
    if (like.scaling == Scaling::block_128x128) return format_of(like.with(Scaling::block_1x128));
    return format_of(like.scaling == Scaling::row && input_scale != nullptr ? like.with(Scaling::tensor) : like);
  }
};

// A product, ready to run.
struct Product {
  MatmulProblem p;
  Plan plan;
};

// The most products that share one x in a call.
inline constexpr int max_products = 8;

// The elementwise step after products: y[r] = addend[r] + the sum over `terms` consecutive slots, from r * terms on, of
// the slot's weight times activation(its row of `gate` and `up`). It adds in f32 in that order, and rounds once. A slot
// whose id is -1 adds nothing, and its row is not read. All matrices are dense, and absent ones have no rows.
struct CombineProblem {
  Matrix up;
  Matrix gate;
  Activation activation;
  MutMatrix y;
  Matrix addend{};
  Routes routes{};
  Matrix weights{};  // f32 [tokens, choices]
  int32_t terms = 1;
  int32_t slots_per_row = 1;  // that share a row of `up`
};

struct ExpertKernels;

inline Status write_bias_on_host(const ContextState& /*state*/, const MatmulProblem& p) {
  for (int64_t m = 0; m < p.y.rows; ++m) {
    for (int64_t n = 0; n < p.y.cols; ++n)
      write_float(p.y.format.element, p.y.at(m, n),
                  p.bias.rows != 0 ? read_float(p.bias.format.element, p.bias.at(0, n)) : 0.0F);
  }
  return {};
}

// Only prepare() and write_bias() are given an empty problem, and only run() reads through a problem's pointers.
struct MatmulKernels {
  // Fills in the plan, or declines and adds the reason to `why` unless that is null.
  bool (*prepare)(const ContextState&, const MatmulProblem&, Plan&, Text* why);
  // Fits a stored plan to a call, which may have fewer rows and other strides. It searches for nothing.
  Status (*refit)(const ContextState&, const MatmulProblem&, Plan&);
  void (*describe)(const ContextState&, const MatmulProblem&, const Plan&, Text&);
  Status (*run)(const ContextState&, const MatmulProblem&, const Plan&, uint8_t* scratch);
  Status (*combine)(const ContextState&, const CombineProblem&);
  const ExpertKernels* experts;
  // Null where every weight runs best as it lies. So does one for which the size is 0.
  int64_t (*repacked_bytes)(const ContextState&, const Matrix& w) = nullptr;
  Result<Operand> (*repack)(const ContextState&, const Matrix& w, uint8_t* storage) = nullptr;
  // The product with K = 0: each row of y is the bias, or zeros.
  Status (*write_bias)(const ContextState&, const MatmulProblem&) = write_bias_on_host;
  // These two are null on a device that does not tune. The first appends the back end's other plans for this very call.
  // The second times those of all back ends, of which the first trial is the resolver's choice.
  void (*add_alternatives)(const ContextState&, const MatmulProblem&, const Plan& prepared,
                           std::vector<Plan>&) = nullptr;
  Status (*tune)(const char* op, const Context&, const MatmulProblem&, Plan& best, std::vector<MatmulTrial>&) = nullptr;
  // Optional: runs products that share x, with the sum of their scratch sizes. Without it they run one by one, and
  // converts_alike() says whether one may have reuses_x set after another.
  Status (*run_each)(const ContextState&, const Product*, int count, uint8_t* scratch) = nullptr;
  bool (*converts_alike)(const Product&, const Product&) = nullptr;
};

// The step that quantizes x, with its outputs in the scratch memory.
inline QuantizeProblem activation_quantizer(const MatmulProblem& p, Arena& scratch) {
  MutMatrix y;
  y.format = p.x_format();
  y.rows = p.x.rows;
  y.cols = p.x.cols;
  y.row_step = round_up(y.cols, 32) / codes_per_element(y.format.element);
  y.col_step = 1;
  y.data = scratch.take(y.rows * y.row_step);
  y.scale_col_step = size_of(y.format.scale);
  const int64_t scale_row_bytes = y.format.grid_cols(y.cols) * y.scale_col_step;
  y.scale_row_step = y.format.scaling == Scaling::tensor ? 0 : scale_row_bytes;
  y.scale = scratch.take(y.format.grid_rows(y.rows) * scale_row_bytes);
  if (y.format.has_global_scale) y.global_scale = scratch.take(4);
  return {p.x, y, p.input_scale, p.rounding, true};
}

}  // namespace scant::detail
