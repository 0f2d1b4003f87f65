#include "emulator/cublaslt/problem.hpp"

#include <algorithm>
#include <utility>

#include "emulator/cublaslt/refusal.hpp"

namespace scant::test::cublaslt {
namespace {

struct TypeInfo {
  cudaDataType type;
  const char* name;
  int64_t bits;
};

const TypeInfo& info_of(int64_t type) {
  static constexpr TypeInfo types[] = {{CUDA_R_32F, "f32", 32},     {CUDA_R_16F, "f16", 16},
                                       {CUDA_R_16BF, "bf16", 16},   {CUDA_R_8F_E4M3, "e4m3", 8},
                                       {CUDA_R_8F_E5M2, "e5m2", 8}, {CUDA_R_4F_E2M1, "e2m1", 4}};
  const auto* found = std::find_if(std::begin(types), std::end(types), [&](auto info) { return info.type == type; });
  require(found != std::end(types), unsupported, "data type ", type, " is not modelled");
  return *found;
}

template <class T, class Getter, class Descriptor, class Attribute>
T get_with(Getter getter, Descriptor descriptor, Attribute attribute) {
  T value{};
  size_t written = 0;
  const cublasStatus_t status = getter(descriptor, attribute, &value, sizeof value, &written);
  require(status == CUBLAS_STATUS_SUCCESS, invalid, "attribute ", attribute, " cannot be read back");
  return value;
}

template <class T>
T get(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute) {
  return get_with<T>(cublasLtMatmulDescGetAttribute, operation, attribute);
}

template <class T>
T get(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute) {
  return get_with<T>(cublasLtMatrixLayoutGetAttribute, layout, attribute);
}

template <class T>
T get(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute) {
  return get_with<T>(cublasLtMatmulPreferenceGetAttribute, preference, attribute);
}

Matrix read_matrix(const char* name, cublasLtMatrixLayout_t layout) {
  require(layout != nullptr, invalid, "the layout of ", name, " is null");
  require(get<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL, unsupported, name,
          " is not column-major, which is not modelled");
  require(get<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) == 1 &&
              get<uint32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE) == CUBLASLT_BATCH_MODE_STRIDED &&
              get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET) == 0,
          unsupported, name, " has batches or planes, which are not modelled");
  const auto rows = get<uint64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
  const auto cols = get<uint64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS);
  const auto ld = get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD);
  require(rows <= INT32_MAX && cols <= INT32_MAX && ld <= INT32_MAX, unsupported, name, " is ", rows, " by ", cols,
          " with ld ", ld, ", but each must fit in 31 bits");
  return {name, info_of(get<uint32_t>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE)).type, static_cast<int64_t>(rows),
          static_cast<int64_t>(cols), ld};
}

bool read_transposed(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute) {
  const auto op = get<int32_t>(operation, attribute);
  require(op == CUBLAS_OP_N || op == CUBLAS_OP_T || op == CUBLAS_OP_C, invalid, op, " is not a cublasOperation_t");
  return op != CUBLAS_OP_N;
}

ScaleMode read_mode(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute) {
  const auto mode = get<int32_t>(operation, attribute);
  require(mode >= scalar && mode <= blk128, invalid, mode, " is not a scale mode");
  return static_cast<ScaleMode>(mode);
}

// With a wide D and at most a bias, these have to keep their defaults.
void require_plain_output(cublasLtMatmulDesc_t operation) {
  for (auto [attribute, name] : {std::pair{CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, "D_SCALE_POINTER"},
                                 {CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER, "D_OUT_SCALE_POINTER"},
                                 {CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, "AMAX_D_POINTER"},
                                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, "EPILOGUE_AUX_POINTER"},
                                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER, "EPILOGUE_AUX_SCALE_POINTER"},
                                 {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER, "EPILOGUE_AUX_AMAX_POINTER"}}) {
    require(get<const void*>(operation, attribute) == nullptr, invalid, name, " is set, but the only output is wide");
  }
  for (auto attribute : {CUBLASLT_MATMUL_DESC_C_SCALE_MODE, CUBLASLT_MATMUL_DESC_D_SCALE_MODE,
                         CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_MODE}) {
    require(read_mode(operation, attribute) == scalar, invalid, "only A and B take a scale mode when D is wide");
  }
  require(get<const void*>(operation, CUBLASLT_MATMUL_DESC_C_SCALE_POINTER) == nullptr, unsupported,
          "a scale for C is not modelled");
  require(!read_transposed(operation, CUBLASLT_MATMUL_DESC_TRANSC), unsupported, "C cannot be transposed");
  require(get<int32_t>(operation, CUBLASLT_MATMUL_DESC_FILL_MODE) == CUBLAS_FILL_MODE_FULL, unsupported,
          "a triangular D is not modelled");
}

void read_scalars(cublasLtMatmulDesc_t operation, Problem& p) {
  require(get<int32_t>(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) == CUBLAS_COMPUTE_32F, unsupported,
          "the compute type must be CUBLAS_COMPUTE_32F");
  require(get<int32_t>(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE) == CUDA_R_32F, invalid,
          "the scale type must be CUDA_R_32F");
  const auto mode = get<int32_t>(operation, CUBLASLT_MATMUL_DESC_POINTER_MODE);
  require(mode >= 0 && mode <= CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST, invalid, mode,
          " is not a pointer mode");
  require(mode <= CUBLASLT_POINTER_MODE_DEVICE, unsupported, "a vector alpha is not modelled");
  p.device_scalars = mode == CUBLASLT_POINTER_MODE_DEVICE;
}

void read_bias(cublasLtMatmulDesc_t operation, Problem& p) {
  const auto epilogue = get<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
  p.has_bias = epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_GELU_BIAS;
  p.has_gelu = epilogue == CUBLASLT_EPILOGUE_GELU || epilogue == CUBLASLT_EPILOGUE_GELU_BIAS;
  require(p.has_bias || p.has_gelu || epilogue == CUBLASLT_EPILOGUE_DEFAULT, unsupported, "epilogue ", epilogue,
          " is not modelled");
  p.bias = get<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  const auto type = get<int32_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);
  p.bias_type = p.has_bias && type != -1 ? info_of(type).type : p.listed_bias_type();
}

}  // namespace

const char* name_of(cudaDataType type) { return info_of(type).name; }

const char* name_of(ScaleMode mode) {
  static constexpr const char* names[] = {"SCALAR_32F",    "VEC16_UE4M3", "VEC32_UE8M0",
                                          "OUTER_VEC_32F", "VEC128_32F",  "BLK128x128_32F"};
  return names[mode];
}

int64_t bits_of(cudaDataType type) { return info_of(type).bits; }

Problem read_problem(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                     cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  require(operation != nullptr, invalid, "the matmul descriptor is null");
  Problem p;
  p.a = {read_matrix("A", a), read_transposed(operation, CUBLASLT_MATMUL_DESC_TRANSA),
         read_mode(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE),
         get<const void*>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER)};
  p.b = {read_matrix("B", b), !read_transposed(operation, CUBLASLT_MATMUL_DESC_TRANSB),
         read_mode(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE),
         get<const void*>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER)};
  p.c = read_matrix("C", c);  // the manual lets it be null, but releases before 13.1 dereference it
  p.d = read_matrix("D", d);
  require(!p.d.narrow(), unsupported, "a D of ", name_of(p.d.type), " is not modelled");
  require_plain_output(operation);
  read_scalars(operation, p);
  read_bias(operation, p);
  p.fast_accumulation = get<int8_t>(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM) != 0;
  return p;
}

Preference read_preference(cublasLtMatmulPreference_t preference) {
  require(preference != nullptr, invalid, "the preference is null");
  const auto alignment = [&](cublasLtMatmulPreferenceAttributes_t attribute) {
    const auto bytes = get<uint32_t>(preference, attribute);
    require(bytes != 0, invalid, "the preference has an alignment of 0");
    return alignment_of(bytes);
  };
  return {
      get<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES),
      {alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
       alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES), alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)}};
}

}  // namespace scant::test::cublaslt
