// The matmul kernels of one ISA, and their table. Each file builds on those before it.

// clang-format off
#include "scant/cpu/gemm/prologue.inl"
#include "scant/cpu/gemm/micro_kernel.inl"
#include "scant/cpu/gemm/amx/product.inl"
#include "scant/cpu/gemm/epilogue.inl"
#include "scant/cpu/gemm/combine.inl"
#include "scant/cpu/gemm/guard.inl"
#include "scant/cpu/gemm/gemv.inl"
#include "scant/cpu/gemm/dot_f32.inl"
#include "scant/cpu/gemm/gemv_widened.inl"
#include "scant/cpu/gemm/columns.inl"
#include "scant/cpu/gemm/dot_fp8.inl"
#include "scant/cpu/gemm/bounds_fp4.inl"
#include "scant/cpu/gemm/dot_fp4.inl"
#include "scant/cpu/gemm/tiles.inl"
#include "scant/cpu/gemm/gemm.inl"
#include "scant/cpu/gemm/panel_float.inl"
#include "scant/cpu/gemm/panel_int16.inl"
#include "scant/cpu/gemm/panel_fp8.inl"
#include "scant/cpu/gemm/panel_fp4.inl"
#include "scant/cpu/gemm/gptq/int16.inl"
#include "scant/cpu/gemm/gptq/gemv.inl"
#include "scant/cpu/gemm/gptq/floats.inl"
#include "scant/cpu/gemm/gptq/tiles.inl"
#include "scant/cpu/gemm/gptq/strips.inl"
#include "scant/cpu/gemm/gptq/repack.inl"
#include "scant/cpu/gemm/bytes/tiles.inl"
#include "scant/cpu/gemm/bytes/gemm.inl"
#include "scant/cpu/gemm/bytes/rows.inl"
#include "scant/cpu/gemm/bytes/integer.inl"
#include "scant/cpu/gemm/bytes/fp4.inl"
#include "scant/cpu/gemm/bytes/gptq.inl"
#include "scant/cpu/gemm/bytes/runs.inl"
#include "scant/cpu/gemm/bytes/i8mm.inl"
#include "scant/cpu/gemm/amx/gemm.inl"
#include "scant/cpu/gemm/amx/gptq.inl"
#include "scant/cpu/gemm/amx/bytes.inl"
// clang-format on

// The kernel of the first of these that reads w.
template <class... Kernels>
const MatmulKernel* first_kernel_for(const Matrix& w) {
  const MatmulKernel* found = nullptr;
  for (const auto kernel_for : {Kernels::kernel_for...}) found = found != nullptr ? found : kernel_for(w);
  return found;
}

// A row that the target cannot run compiles none of its kernels.
template <bool Available, class... Kernels>
constexpr decltype(MatmulRow::kernel_for) kernels_if() {
  if constexpr (!Available) {
    return nullptr;
  } else if constexpr (sizeof...(Kernels) == 1) {
    return (Kernels::kernel_for, ...);
  } else {
    return first_kernel_for<Kernels...>;
  }
}

// A row has its name, the features that it needs with a kernel for each format, the form of x, its range of M, its
// scratch and its repack. Each family ends with a row that takes any problem.
template <CpuFeatures Has>
struct MatmulTable {
  template <CpuFeatures Needs, class... Kernels>
  static constexpr auto with = kernels_if<has_features(Has, Needs), Kernels...>();

  // Up to this M, decoding in registers beats a tile whose vectors are partly empty.
  static constexpr int64_t gemv_m = lanes == 8 ? max_gemv_rows : 6;
  static constexpr int64_t any_m = INT64_MAX;
  // NEON's dot_bytes() takes its codes as signed.
  static constexpr int byte_dot_bits = on_neon ? 7 : 8;

  template <class... Dots>
  static constexpr MatmulRow f32_dot{"f32 dot", with<cpu_any, Gemv<Dots>...>, XForm::f32, 1, gemv_m, gemv_scratch};
  template <class... Dots>
  static constexpr MatmulRow fp8_dot{
      "f32 dot",   with<cpu_any, std::conditional_t<Has == cpu_any, WidenedGemv, Gemv<Dots>>...>, XForm::f32, 1, gemv_m,
      gemv_scratch};
  template <class... Decoders>
  static constexpr MatmulRow f32_columns{
      "f32 columns",   with<cpu_any, ColumnGemv<Decoders>...>, XForm::f32, 1, gemv_m, ColumnBlock::scratch,
      &into_plain_rows};
  // A NEON instruction makes four products, of int16 as of f32, so there these two would gain nothing.
  template <class... Panels>
  static constexpr MatmulRow vnni_tiles{
      "int16 tiles, vnni", with<cpu_vnni, Gemm<Panels, Int16Math<true>>...>, XForm::int16, gemv_m + 1, any_m,
      gemm_scratch};
  template <class... Panels>
  static constexpr MatmulRow int16_tiles{
      "int16 tiles", with<cpu_avx2, Gemm<Panels, Int16Math<false>>...>, XForm::int16, gemv_m + 1, any_m, gemm_scratch};
  static constexpr MatmulRow bf16_tiles{
      "bf16 tiles", with<cpu_bf16_dot, Gemm<Bf16Panel, Bf16Math>>, XForm::bf16, 1, any_m, gemm_scratch};
  static constexpr MatmulRow f32_tiles{"f32 tiles", with<cpu_any, Gemm<F32Panel, F32Math>>, XForm::f32, 1, any_m,
                                       gemm_scratch};

  // Up to 3 rows are bound by memory, so rounding x to int8 would gain nothing.
  template <class Source>
  static constexpr MatmulRow vnni_bytes{on_neon ? "int8 tiles, sdot" : "int8 tiles, vnni",
                                        with<cpu_byte_dot, ByteGemm<Source, VnniByteMath>>,
                                        XForm::int8,
                                        4,
                                        any_m,
                                        byte_scratch};
  template <class Source>
  static constexpr MatmulRow halfword_bytes{
      "int8 tiles", with<cpu_avx2, ByteGemm<Source, HalfwordByteMath>>, XForm::int8, 4, any_m, byte_scratch};
  template <class Source>
  static constexpr MatmulRow i8mm_bytes{
      "int8 tiles, i8mm", with<cpu_neon_i8mm, ByteGemm<PairedQuads<Source>, I8mmByteMath>>, XForm::int8, 4, any_m,
      byte_scratch};

  // AMX takes as long for one row of x as for 16.
  template <class Source>
  static constexpr MatmulRow amx_bytes{
      "int8 tiles, amx", with<cpu_amx, AmxByteGemm<Source, Amx>>, XForm::int8, gemv_m + 1, any_m, byte_scratch};
  template <TileType Weights, class... Panels>
  static constexpr MatmulRow amx_tiles{"int16 tiles, amx",
                                       with<cpu_amx, AmxGemm<Panels, AmxInt16Math<Amx, Weights>>...>,
                                       XForm::int16,
                                       gemv_m + 1,
                                       any_m,
                                       gemm_scratch};
  static constexpr MatmulRow amx_bf16_tiles{
      "bf16 tiles, amx", with<cpu_amx, AmxGemm<Bf16Panel, AmxBf16Math<Amx>>>, XForm::bf16, 1, any_m, gemm_scratch};

  static constexpr const RepackSteps* strips = has_features(Has, cpu_simd) ? &into_strips : nullptr;

  // clang-format off
  static constexpr MatmulRow dense[] = {
      f32_dot<FloatDot<F32Decoder>, FloatDot<F16Decoder>, FloatDot<Bf16Decoder>>,
      f32_columns<F32Decoder, F16Decoder, Bf16Decoder>,
      amx_bf16_tiles,
      bf16_tiles,
      f32_tiles};

  static constexpr MatmulRow fp8[] = {
      amx_tiles<TileType::i16, Fp8Panel<E4m3Decoder, chunk>, Fp8Panel<E4m3Decoder, 128>, Fp8Panel<E4m3Decoder, 32>,
                Fp8Panel<E5m2Decoder, chunk>, Fp8Panel<E5m2Decoder, 128>, Fp8Panel<E5m2Decoder, 32>>,
      vnni_tiles<Fp8Panel<E4m3Decoder, chunk>, Fp8Panel<E4m3Decoder, 128>, Fp8Panel<E4m3Decoder, 32>,
                 Fp8Panel<E5m2Decoder, chunk>, Fp8Panel<E5m2Decoder, 128>, Fp8Panel<E5m2Decoder, 32>>,
      int16_tiles<Fp8Panel<E4m3Decoder, chunk>, Fp8Panel<E4m3Decoder, 128>, Fp8Panel<E4m3Decoder, 32>,
                  Fp8Panel<E5m2Decoder, chunk>, Fp8Panel<E5m2Decoder, 128>, Fp8Panel<E5m2Decoder, 32>>,
      fp8_dot<Fp8Dot<E4m3Decoder, 128>, Fp8Dot<E4m3Decoder, 32>, Fp8Dot<E5m2Decoder, 128>, Fp8Dot<E5m2Decoder, 32>>,
      f32_columns<E4m3Decoder, E5m2Decoder>,
      amx_bf16_tiles,
      bf16_tiles,
      f32_tiles};

  static constexpr MatmulRow fp4[] = {
      amx_bytes<Fp4Source>,
      i8mm_bytes<Fp4Source>,
      vnni_bytes<Fp4Source>,
      halfword_bytes<Fp4Source>,
      {on_neon ? "int16 dot, sdot" : "int16 dot, vnni",
       with<cpu_byte_dot, Gemv<Fp4Dot<16, Fp4Int16Math<true>>>, Gemv<Fp4Dot<32, Fp4Int16Math<true>>>>,
       XForm::int16_by_16, 1, gemv_m, gemv_scratch},
      {"int16 dot", with<cpu_simd, Gemv<Fp4Dot<16, Fp4Int16Math<false>>>, Gemv<Fp4Dot<32, Fp4Int16Math<false>>>>,
       XForm::int16_by_16, 1, gemv_m, gemv_scratch},
      amx_tiles<TileType::i16, Fp4Panel<16>, Fp4Panel<32>>,
      vnni_tiles<Fp4Panel<16>, Fp4Panel<32>>,
      int16_tiles<Fp4Panel<16>, Fp4Panel<32>>,
      f32_dot<Fp4Dot<16, Fp4F32Math>, Fp4Dot<32, Fp4F32Math>>,
      f32_columns<E2m1Decoder>,
      amx_bf16_tiles,
      bf16_tiles,
      f32_tiles};

  static constexpr MatmulRow integer[] = {
      amx_bytes<Int8Source>,
      i8mm_bytes<Int8Source>,
      vnni_bytes<Int8Source>,
      amx_tiles<TileType::i8, IntegerPanel<Int8Decoder>>,
      amx_tiles<TileType::i16, RoundedPanel<Int8Decoder>>,
      vnni_tiles<IntegerPanel<Int8Decoder>, RoundedPanel<Int8Decoder>>,
      int16_tiles<IntegerPanel<Int8Decoder>, RoundedPanel<Int8Decoder>>,
      f32_dot<FloatDot<Int8Decoder>, FloatDot<Int8Decoder, true>>,
      f32_columns<Int8Decoder>,
      f32_tiles};

  static constexpr MatmulRow gptq[] = {
      amx_bytes<GptqSource>,
      i8mm_bytes<GptqSource>,
      vnni_bytes<GptqSource>,
      {"int8 tiles, runs", with<cpu_avx2, ByteGemm<GptqCodeSource, RunByteMath<4>>, ByteGemm<GptqCodeSource, RunByteMath<5>>,
                                          ByteGemm<GptqCodeSource, RunByteMath<6>>>,
       XForm::int8, 4, any_m, byte_scratch},
      halfword_bytes<GptqSource>,
      {on_neon ? "gptq int16 strips, sdot" : "gptq int16 strips, vnni",
       with<cpu_byte_dot, GptqStripGemv<true, byte_dot_bits>>,
       XForm::int16, 1, gptq_gemv_rows, gptq_scratch, strips},
      {"gptq int16 strips", with<cpu_simd, GptqStripGemv<false>>, XForm::int16, 1, gptq_gemv_rows, gptq_scratch, strips},
      {on_neon ? "gptq int16 planes, sdot" : "gptq int16 planes, vnni",
       with<cpu_byte_dot, GptqPlaneGemv<GptqPlaneDot, byte_dot_bits>>,
       XForm::int16, 1, 1, gptq_scratch},
      {"gptq int16 planes", with<cpu_avx2, GptqPlaneGemv<GptqNibbleDot, 7>>,
       XForm::int16, 1, 1, gptq_scratch},
      {"gptq int16 columns, vnni", with<cpu_vnni, GptqPairGemv<true>>,
       XForm::int16, 1, gptq_gemv_rows, gptq_scratch},
      {"gptq int16 columns", with<cpu_simd, GptqPairGemv<false>>,
       XForm::int16, 1, gptq_gemv_rows, gptq_scratch},
      {"gptq int16 tiles, amx", with<cpu_amx, AmxGptqGemm<Amx, max_gemv_block>>,
       XForm::int16, gemv_m + 1, gptq_wide_rows, gptq_scratch},
      {"gptq int16 tiles, amx", with<cpu_amx, AmxGptqGemm<Amx, gptq_tall_block>>,
       XForm::int16, gemv_m + 1, any_m, gptq_scratch},
      {"gptq int16 tiles, vnni", with<cpu_vnni, GptqGemm<GptqInt16Math<true>, max_gemv_block>>,
       XForm::int16, 1, gptq_wide_rows, gptq_scratch},
      {"gptq int16 tiles, vnni", with<cpu_vnni, GptqGemm<GptqInt16Math<true>, gptq_tall_block>>,
       XForm::int16, 1, any_m, gptq_scratch},
      {"gptq int16 tiles", with<cpu_simd, GptqGemm<GptqInt16Math<false>, max_gemv_block>>,
       XForm::int16, 1, gptq_wide_rows, gptq_scratch},
      {"gptq int16 tiles", with<cpu_simd, GptqGemm<GptqInt16Math<false>, gptq_tall_block>>,
       XForm::int16, 1, any_m, gptq_scratch},
      {"gptq f32 spans", with<cpu_simd, GptqGemm<GptqF32Math, max_gemv_block>>,
       XForm::f32, 1, gptq_wide_rows, gptq_scratch},
      {"gptq f32 table", with<cpu_any, GptqTableGemm>, XForm::f32, 1, any_m, TableStrip::scratch}};
  // clang-format on

  // A family that is left out has no rows, and compiles no kernel.
  template <cpu::Formats Weights>
  static MatmulRows rows_of(Family family) {
    switch (family) {
      case Family::dense:
        if constexpr (contains(Weights, Family::dense)) return {dense, std::extent_v<decltype(dense)>};
        break;
      case Family::fp8:
        if constexpr (contains(Weights, Family::fp8)) return {fp8, std::extent_v<decltype(fp8)>};
        break;
      case Family::fp4:
        if constexpr (contains(Weights, Family::fp4)) return {fp4, std::extent_v<decltype(fp4)>};
        break;
      case Family::integer:
        if constexpr (contains(Weights, Family::integer)) return {integer, std::extent_v<decltype(integer)>};
        break;
      case Family::gptq:
        if constexpr (contains(Weights, Family::gptq)) return {gptq, std::extent_v<decltype(gptq)>};
        break;
    }
    return {};
  }

  template <cpu::Formats Weights>
  static constexpr MatmulSteps steps{rows_of<Weights>, quantize, pick_inexact_rows, has_outliers, combine};
};
