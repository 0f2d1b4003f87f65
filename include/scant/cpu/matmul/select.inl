// Which kernel runs a problem. The choice depends on layouts and sizes alone, never on values or threads.

// Up to this many rows, decoding in registers beats a tile whose vectors are partly empty.
inline constexpr int64_t few_rows = most(4, lanes / 2);

template <class Format>
inline constexpr MatmulKernel f32_dot = few_rows_kernel<FloatDot<Format>>("f32 dot");
template <class Format>
inline constexpr MatmulKernel f32_columns = transposed_kernel<Format>("f32 columns");
template <int64_t BlockLength, bool Vnni>
inline constexpr MatmulKernel int16_dot = few_rows_kernel<Fp4Dot<Fp4Scales<BlockLength>, Vnni>>(Vnni ? "int16 dot, vnni"
                                                                                                     : "int16 dot");
template <class Panel, bool Vnni>
inline constexpr MatmulKernel int16_tiles = tile_kernel<Panel, Int16Math<Vnni>>(Vnni ? "int16 tiles, vnni"
                                                                                     : "int16 tiles");

// Null where there is none.
inline const MatmulKernel* f32_few_rows(const Matrix& w) {
  const DType format = w.layout.format;
  if (!w.has_contiguous_rows()) {
    if (!w.is_dense() || !w.has_contiguous_cols()) return nullptr;
    if (format == DType::f32) return &f32_columns<F32Format>;
    return format == DType::f16 ? &f32_columns<F16Format> : &f32_columns<Bf16Format>;
  }
  switch (format) {
    case DType::f32: return &f32_dot<F32Format>;
    case DType::f16: return &f32_dot<F16Format>;
    case DType::bf16: return &f32_dot<Bf16Format>;
    case DType::e4m3: return &f32_dot<E4m3Format>;
    case DType::e5m2: return &f32_dot<E5m2Format>;
    default: return block_length(w.layout.scaling) >= FloatDot<E2m1Format>::step ? &f32_dot<E2m1Format> : nullptr;
  }
}

template <bool Vnni>
const MatmulKernel* int16_kernel(const MatmulProblem& p) {
  const Matrix& w = p.w;
  const Layout x = p.x_layout();
  const bool may_round = x.scaling == Scaling::none && !p.full_precision;
  const bool few = p.x.rows <= few_rows;
  if (is_fp8(w.layout.format)) return may_round && !few ? &int16_tiles<Fp8Int16Panel, Vnni> : nullptr;
  if (w.layout.format != DType::e2m1 || !w.has_contiguous_rows()) return nullptr;
  if (w.layout.swizzle == Swizzle::none && w.scale_col_step != 1) return nullptr;
  const bool short_blocks = w.layout.scaling == Scaling::block_1x16;
  // An NVFP4 x is exact in the integers of the few-rows kernel.
  if (few && (may_round || x.scaling == Scaling::block_1x16))
    return short_blocks ? &int16_dot<16, Vnni> : &int16_dot<32, Vnni>;
  if (!may_round) return nullptr;
  return short_blocks ? &int16_tiles<Fp4Int16Panel<Fp4Scales<16>>, Vnni>
                      : &int16_tiles<Fp4Int16Panel<Fp4Scales<32>>, Vnni>;
}

// bf16 holds any code, and any code times a one-byte scale. It rounds only those with an f32 scale for each 128.
inline bool suits_bf16(const MatmulProblem& p) {
  const Layout x = p.x_layout();
  if (x.scaling == Scaling::none) {
    return x.format == DType::bf16 && p.w.layout.format == DType::bf16 && p.w.has_contiguous_rows();
  }
  return block_length(x.scaling) != 128 || !p.full_precision;
}

template <bool Int16, bool Vnni, bool Bf16>
struct Matmul {
  static const MatmulKernel& choose(const MatmulProblem& p) {
    if constexpr (Int16) {
      if (const MatmulKernel* kernel = int16_kernel<Vnni>(p)) return *kernel;
    }
    if (const MatmulKernel* kernel = p.x.rows <= few_rows ? f32_few_rows(p.w) : nullptr) return *kernel;
    if constexpr (Bf16) {
      static constexpr MatmulKernel bf16_tiles = tile_kernel<Bf16Panel, Bf16Math>("bf16 tiles");
      if (suits_bf16(p)) return bf16_tiles;
    }
    static constexpr MatmulKernel f32_tiles = tile_kernel<F32Panel, F32Math>("f32 tiles");
    return f32_tiles;
  }

  static const char* name(const MatmulProblem& p) { return choose(p).name; }
  static void run(const Executor& executor, const MatmulProblem& p, uint8_t* scratch) {
    drive_matmul(executor, p, scratch, choose(p), quantize);
  }

  static constexpr MatmulKernels kernels{name, matmul_scratch_bytes, run};
};
