// From the cuBLAS manual ("Narrow Precision Data Types Usage", "Tensor Core Usage", cublasLtMatmul), unless noted.
#include "emulator/cublaslt/rules.hpp"

#include "emulator/cublaslt/refusal.hpp"

namespace scant::test::cublaslt {
namespace {

bool is_fp8(const Matrix& x) { return bits_of(x.type) == 8; }
bool is_fp4(const Matrix& x) { return bits_of(x.type) == 4; }
bool in_blocks_of_128(const Factor& x) { return x.mode == vec128 || x.mode == blk128; }

void check_shapes(const Problem& p) {
  for (const Matrix* x : p.matrices()) {
    require(x->rows > 0 && x->cols > 0, invalid, x->name, " is empty");
    // The manual lets C have an ld of 0, but the release notes say that this can give wrong results.
    require(x->ld >= x->rows, invalid, x->name, " has ", x->rows, " rows, but an ld of ", x->ld);
  }
  require(p.a.outer() == p.m() && p.b.outer() == p.n() && p.b.inner() == p.k(), invalid,
          "the shapes disagree: op(A) is ", p.a.outer(), " by ", p.a.inner(), ", op(B) ", p.b.inner(), " by ",
          p.b.outer(), " and D ", p.m(), " by ", p.n());
  require(p.c.rows == p.m() && p.c.cols == p.n() && p.c.type == p.d.type, invalid,
          "C must have the shape and type of D");
}

void check_types(const Problem& p) {
  const bool pairs =
      is_fp8(p.a) && is_fp8(p.b) ? p.a.type == CUDA_R_8F_E4M3 || p.b.type == CUDA_R_8F_E4M3 : p.a.type == p.b.type;
  require(pairs, unsupported, "no kernel multiplies ", name_of(p.a.type), " by ", name_of(p.b.type));
  require(p.a.narrow() || p.d.type == p.a.type || p.d.type == CUDA_R_32F, unsupported, "inputs of ", name_of(p.a.type),
          " cannot give a D of ", name_of(p.d.type));
}

void check_scale(const Factor& x) {
  if (!x.narrow()) {
    require(x.scale == nullptr && x.mode == scalar, invalid, x.name, " is ", name_of(x.type), ", which takes no scale");
    return;
  }
  require(is_fp4(x) == (x.mode == vec16), unsupported, x.name, " is ", name_of(x.type), ", which cannot have mode ",
          name_of(x.mode));
  // The real heuristic says so too, though it reads no scales.
  require(x.scale != nullptr || x.mode == scalar, invalid, "mode ", name_of(x.mode), " needs a scale pointer for ",
          x.name);
  // The manual asks this of block scales, and some releases of a lone float too.
  require(alignment_of(x.scale) >= 16, unsupported, "the scale of ", x.name, " is not aligned to 16 bytes");
}

void check_recipe(const Problem& p, const Emulation& emulation) {
  const ScaleMode mode = p.a.mode;
  const bool pairs =
      in_blocks_of_128(p.a) ? in_blocks_of_128(p.b) && (mode == vec128 || p.b.mode == vec128) : p.b.mode == mode;
  require(pairs, unsupported, "mode ", name_of(mode), " does not pair with ", name_of(p.b.mode));

  const int sm = emulation.sm;
  bool has_kernels = sm == 90;
  int since = 120900;
  if (mode == scalar) {
    has_kernels = sm >= 89;
    since = sm == 89 ? 120103 : 0;  // Ada's kernels came after Hopper's; TransformerEngine asks for this version
  } else if (mode == vec16 || mode == vec32) {
    has_kernels = sm >= 100;
    since = 120800;
  }
  require(has_kernels, unsupported, "sm_", sm, " has no kernel for ", name_of(p.a.type), " with ", name_of(mode));
  require(emulation.cublas_version >= since, mode == scalar ? unsupported : invalid, name_of(mode), " on sm_", sm,
          " needs cuBLAS ", since, ", not ", emulation.cublas_version);

  const bool any_order = is_fp8(p.a) && (sm / 10 == 10 || sm / 10 == 11);
  require(any_order || (p.a.k_contiguous && p.b.k_contiguous), unsupported, name_of(p.a.type), " on sm_", sm,
          " needs TN: A transposed and B not");
}

// For wide inputs these are only advice.
void check_multiples(const Problem& p) {
  for (const Matrix* x : p.matrices()) {
    const int64_t step = 128 / bits_of(x->type);
    require(x->rows % step == 0, unsupported, x->name, " has ", x->rows, " rows, not a multiple of ", step);
    require(x->ld % step == 0, unsupported, x->name, " has an ld of ", x->ld, ", not a multiple of ", step);
  }
  if (!in_blocks_of_128(p.a)) return;
  // The manual says 4 for both; the 8s are TransformerEngine's.
  const int64_t n_step = p.b.mode == vec128 ? 8 : 4;
  require(p.m() % 8 == 0, unsupported, "m is ", p.m(), ", but ", name_of(p.a.mode), " needs a multiple of 8");
  require(p.n() % n_step == 0, unsupported, "n is ", p.n(), ", but ", name_of(p.b.mode), " needs a multiple of ",
          n_step);
}

void check_bias(const Problem& p) {
  require(p.has_bias || p.bias == nullptr, invalid, "a bias pointer is set, but the epilogue has no bias");
  require(p.bias_type == p.listed_bias_type(), unsupported, "the bias is ", name_of(p.bias_type), ", but must be ",
          name_of(p.listed_bias_type()));
  require(alignment_of(p.bias) >= 16, unsupported, "the bias is not aligned to 16 bytes");
}

void check_fast_accumulation(const Problem& p) {
  if (!p.fast_accumulation) return;
  require(is_fp8(p.a), invalid, "fast accumulation is for FP8, not ", name_of(p.a.type));
  // PyTorch rejects it for blocks of 128. With VEC32_UE8M0 it would do nothing.
  require(p.a.mode == scalar || p.a.mode == outer_vec, unsupported, "fast accumulation does not go with ",
          name_of(p.a.mode));
}

}  // namespace

void check_problem(const Problem& p, const Emulation& emulation) {
  check_shapes(p);
  check_types(p);
  check_scale(p.a);
  check_scale(p.b);
  if (p.a.narrow()) {
    check_recipe(p, emulation);
    check_multiples(p);
  }
  check_bias(p);
  check_fast_accumulation(p);
}

void check_known_defects(const Problem& p, const Emulation& emulation) {
  for (const Matrix* x : p.matrices()) {
    require(x->ld * bits_of(x->type) / 8 <= INT32_MAX, undefined, "the ld of ", x->name,
            " is 2^31 bytes or more, which can give wrong results");
  }
  require(emulation.sm != 103 || !is_fp4(p.a) || p.m() % 64 == 0, undefined, "m is ", p.m(),
          ", but e2m1 on sm_103 can give wrong results unless it is a multiple of 64");
}

}  // namespace scant::test::cublaslt
