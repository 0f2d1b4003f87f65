// No op allocates while it runs. This program counts every allocation, so it is a binary of its own.
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <functional>
#include <new>
#include <thread>

#include "scant/lora.hpp"
#include "scant/matmul.hpp"
#include "scant/thread_pool.hpp"
#include "support/assertions.hpp"
#include "support/cache_problem.hpp"
#include "support/executors.hpp"
#include "support/expert_problem.hpp"
#include "support/lora_problems.hpp"
#include "support/products.hpp"
#include "support/target.hpp"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SCANT_TEST_SANITIZER_ALLOCATES
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) || __has_feature(memory_sanitizer)
#define SCANT_TEST_SANITIZER_ALLOCATES
#endif
#endif

namespace {

std::atomic<int64_t> allocations{0};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name): the system's names
#if defined(SCANT_TEST_SANITIZER_ALLOCATES)

// A sanitizer owns malloc and operator new, and calls this from both.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*bytes*/) { ++allocations; }
constexpr bool can_count = true;

#elif defined(__GLIBC__)

// Every operator new ends in one of these. The memory is still glibc's, so its free() needs no counterpart.
extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_calloc(std::size_t count, std::size_t bytes);
void* __libc_realloc(void* memory, std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}

void* calloc(std::size_t count, std::size_t bytes) noexcept {
  ++allocations;
  return __libc_calloc(count, bytes);
}

void* realloc(void* memory, std::size_t bytes) noexcept {
  ++allocations;
  return __libc_realloc(memory, bytes);
}

void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}

int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  *memory = aligned_alloc(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
constexpr bool can_count = true;

#else
constexpr bool can_count = false;
#endif
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

namespace scant::test {
namespace {

class Allocation : public OnEachTarget {
 protected:
  void SetUp() override {
    if (!can_count) GTEST_SKIP() << "counting allocations needs glibc or a sanitizer";
    OnEachTarget::SetUp();
  }
};

INSTANTIATE_TEST_SUITE_P(On, Allocation, testing::ValuesIn(host_targets()), test_name_of);

// On any thread.
int64_t allocations_in(const std::function<Status()>& call) {
  const int64_t before = allocations;
  const Status status = call();
  const int64_t count = allocations - before;
  EXPECT_TRUE(succeeded(status));
  return count;
}

// Returns once every worker has run a task: a thread that is still starting may allocate.
void await_workers(ThreadPool& pool) {
  std::atomic<int> missing{pool.threads()};
  run_tasks(pool.executor(), pool.threads(), [&](int /*task*/) {
    --missing;
    while (missing != 0) std::this_thread::yield();
  });
}

void expect_no_allocation(const Target& target, const Executor& executor, const Operand& x, const Operand& w,
                          MatmulOptions options) {
  const Grid out(DType::bf16, x.rows(), w.rows());
  const MutView y = out.view();
  options.backend = target.backend();
  Context owning = target.with(executor).context();
  const Result<MatmulPlan> plan = plan_matmul(owning, x, w, y, options);
  ASSERT_TRUE(succeeded(plan));
  ASSERT_TRUE(succeeded(owning.reserve(plan->workspace_bytes())));
  const Grid scratch(DType::u8, 1, plan->workspace_bytes());
  const Context lent = target.with(executor).context({scratch.view().data(), scratch.cols()});
  EXPECT_EQ(allocations_in([&] { return matmul(lent, x, w, y, options); }), 0);
  EXPECT_EQ(allocations_in([&] { return matmul(owning, *plan, x, w, y, options); }), 0);
}

void expect_no_allocation(const Target& target, const Executor& executor, const Product& p) {
  SCOPED_TRACE(p);
  expect_no_allocation(target, executor, p.x.operand(), p.w.operand(), p.all_options());
}

TEST_P(Allocation, IsSeenByTheCounter) {
  const auto count_of = [](void (*allocate)()) {
    return allocations_in([&] {
      allocate();
      return Status();
    });
  };
  static void* volatile kept = nullptr;
  EXPECT_GT(count_of([] { std::free(kept = std::malloc(8)); }), 0);
  EXPECT_GT(count_of([] { ::operator delete(kept = ::operator new(8)); }), 0);
  Context ctx = target().context();
  EXPECT_GT(allocations_in([&] { return ctx.reserve(1000); }), 0);
}

TEST_P(Allocation, NoneInAnExpertLayerOrAnEpilogue) {
  const ExpertProblem p(target(), {mxfp4}, {4, 20}, {Nonlinearity::silu, GateOrder::separate});
  Context ctx = target().context();
  ASSERT_TRUE(succeeded(ctx.reserve(p.plan()->workspace_bytes())));
  EXPECT_EQ(allocations_in([&] { return p.queue(ctx); }), 0);
  auto options = target().options<MatmulOptions>();
  options.activation = p.layer.activation;
  options.gate = p.gate.each[0].operand;
  const Grid y(DType::f32, 20, 32);
  ASSERT_TRUE(succeeded(ctx.reserve(plan_matmul(ctx, p.x, options.gate, y.view(), options)->workspace_bytes())));
  EXPECT_EQ(allocations_in([&] { return matmul(ctx, p.x, p.up.each[0].operand, y.view(), options); }), 0);
}

TEST_P(Allocation, NoneInMatmul) {
  for (const int threads : {1, 3}) {
    ThreadPool pool(threads);
    await_workers(pool);
    for (const int64_t m : {1, cpu_gemm_rows}) {
      for (const Pairing& pairing : kernel_pairings()) {
        Product p = random_product(pairing, {m, 13, 160});
        p.bias = random_bias(DType::f16, 13);
        expect_no_allocation(target(), pool.executor(), p);
      }
      // Large enough to be split.
      expect_no_allocation(target(), pool.executor(), random_product({bf16, nvfp4}, {m, 403, 1024}));
    }
  }
}

TEST_P(Allocation, NoneWithAGptqLayer) {
  const std::string_view backend = target().backend();
  ThreadPool pool(3);
  await_workers(pool);
  const Context ctx = target().with(pool.executor()).context();
  for (const Grouping grouping : {Grouping::natural, Grouping::shuffled}) {
    const PackedLayer layer = random_layer({GptqFormat::gptq_p, 5, 128}, 131, 512, grouping).packed();
    EXPECT_EQ(allocations_in([&] { return layer.uncropped().status(); }), 0);
    const Operand sorted = run_repack(target(), layer.operand());
    const Grid y(DType::f32, layer.rows, layer.cols);
    const std::vector<int32_t> ids(131, 7);
    for (const Operand& w : {layer.operand(), sorted}) {
      EXPECT_EQ(allocations_in([&] { return dequantize(ctx, w, y.view(), {backend}); }), 0);
      EXPECT_EQ(allocations_in([&] { return gather_rows(ctx, w, view(ids, {layer.rows}), y.view(), {backend}); }), 0);
      for (const int64_t m : {1, 5}) {
        expect_no_allocation(target(), pool.executor(), random_matrix(bf16, m, layer.cols, 1).operand(), w, {});
      }
    }
  }
}

TEST_P(Allocation, NoneWithAdapters) {
  ThreadPool pool(3);
  await_workers(pool);
  const Grid scratch(DType::u8, 1, 1 << 21);
  const Context ctx = target().with(pool.executor()).context({scratch.view().data(), scratch.cols()});
  const AdaptedRows p = random_rows(256, 600, {16, 4}, {9, 2, 1}, DType::bf16, 2);
  const std::vector<LoraSlot> slots = p.slots();
  const LoraBatch batch({slots.data(), 2, 16}, view(p.ids, {12}));
  const Matrix w = random_matrix(mxfp4, 600, 256, 1);
  const Operand base = w.operand();
  const LoraOptions options{1, {}, nullptr, target().backend()};
  EXPECT_EQ(allocations_in([&] { return apply_lora(ctx, p.x.view(), base, batch, p.before.view(), options); }), 0);

  const TestAdapter adapter = random_adapter(256, 2, 600, 2);
  const Grid gains = constant_values(DType::f32, 1, 600, 2);
  const Result<LoraSlot> dora = lora_slot({adapter.a.view(), adapter.b.view(), {}, gains.view().at(0)});
  ASSERT_TRUE(succeeded(dora));
  EXPECT_EQ(allocations_in([&] { return apply_lora(ctx, p.x.view(), base, *dora, p.before.view(), options); }), 0);

  const LoraSlot slot = adapter.slot();
  LoraFuseOptions fusing;
  fusing.backend = options.backend;
  const Grid wide = constant_values(DType::bf16, 600, 256, 1);
  EXPECT_EQ(allocations_in([&] { return fuse_lora(ctx, wide.view(), slot, wide.view(), fusing); }), 0);
  const Matrix fused(mxfp4, 600, 256);
  const QuantizeOutputs out{fused.data.view(), fused.scales.view()};
  EXPECT_EQ(allocations_in([&] { return fuse_lora(ctx, base, slot, out, fusing).status(); }), 0);
}

TEST_P(Allocation, NoneInAttention) {
  ThreadPool pool(3);
  await_workers(pool);
  const Grid scratch(DType::u8, 1, 1 << 20);
  const Context ctx = target().with(pool.executor()).context({scratch.view().data(), scratch.cols()});
  // Keys are gathered for the first, and packed for the second.
  for (const int64_t block_k : {8, 32}) {
    AttentionProblem p = attention_problem({20, 70, 8, 2, block_k}, DType::bf16, 0.7);
    p.options.backend = target().backend();
    const Grid lut = p.new_lut();
    const Grid out = p.new_out();
    for (const AttentionOp& op :
         {block_map_op(target(), p, lut), sparse_op(target(), p, lut, out), linear_op(target(), p, out)})
      EXPECT_EQ(allocations_in([&] { return op.queue(ctx); }), 0);
    const Result<AttentionLayer> layer = attention_layer(ctx, p.dtype, 8, p.topk, p.options);
    ASSERT_TRUE(succeeded(layer));
    const View q = p.as_q(p.q.view());
    const View k = p.as_kv(p.k.view());
    EXPECT_EQ(allocations_in([&] { return attention(ctx, *layer, q, k, k, {p.weight.view()}, p.as_q(out.view())); }),
              0);
  }
  const AttentionOp op = CacheProblem({{{1, 600}, {9, 20}}}, DType::f32, DType::e4m3).op(target());
  EXPECT_EQ(allocations_in([&] { return op.queue(ctx); }), 0);
}

TEST_P(Allocation, NoneInTheQuantOps) {
  const std::string_view backend = target().backend();
  const Matrix x = random_matrix(bf16, 301, 1056, 1);
  const Grid y(DType::f32, x.rows, x.cols);
  for (const int threads : {1, 3}) {
    ThreadPool pool(threads);
    await_workers(pool);
    const Context ctx = target().with(pool.executor()).context();
    for (const Layout layout : {fp8_per_tensor, fp8_128x128, mxfp4, swizzled_nvfp4, int8_per_group(32)}) {
      Matrix q(layout, x.rows, x.cols);
      if (layout.scaling == Scaling::block_1x16) q.global = scalar(0);
      const QuantizeOutputs out{q.data.view(), q.scales.view(), q.global.view()};
      const QuantizeOptions options{{}, {}, ScaleRounding::rceil, backend};
      EXPECT_EQ(allocations_in([&] { return quantize(ctx, x.data.view(), layout, out, options); }), 0) << layout;
      const Operand quantized_x = q.operand();
      EXPECT_EQ(allocations_in([&] { return dequantize(ctx, quantized_x, y.view(), {backend}); }), 0) << layout;
    }
    CastOptions options;
    options.backend = backend;
    EXPECT_EQ(allocations_in([&] { return cast(ctx, x.data.view(), y.view(), options); }), 0);
    const Grid plain(DType::u8, 301, 66);
    const Grid tiled(DType::u8, 384, 68);
    EXPECT_EQ(allocations_in([&] { return swizzle(ctx, plain.view(), tiled.view(), {backend}); }), 0);
    EXPECT_EQ(allocations_in([&] { return unswizzle(ctx, tiled.view(), plain.view(), {backend}); }), 0);
  }
}

}  // namespace
}  // namespace scant::test
