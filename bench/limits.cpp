// What the machine can do at best, with the widest ISA that it has.
#include <benchmark/benchmark.h>

#include <cstring>

#include "harness/catalog.hpp"
#include "harness/data.hpp"
#include "harness/machine.hpp"
#include "scant/cpu/isa.hpp"

namespace bench {
namespace {

constexpr int64_t buffer_bytes = int64_t{1} << 30;
constexpr int64_t streams = 4;
constexpr int64_t line = 64;

uint8_t* buffer() {
  static const Copies memory = [] {
    Copies made(buffer_bytes);
    std::memset(made.at(0), 1, buffer_bytes);  // a hypervisor may share pages of zeros
    return made;
  }();
  return memory.at(0);
}

// A call that runs task(i) for each thread i.
template <class Task>
auto on_each_thread(Task task) {
  return [task](int64_t /*call*/) mutable {
    const scant::Executor threads = executor();
    const auto call = [](void* arg, int i) { (*static_cast<Task*>(arg))(i); };
    threads.run(threads.self, threads.workers, call, &task);
  };
}

using Vector16 [[gnu::vector_size(16)]] = uint64_t;
using Vector32 [[gnu::vector_size(32)]] = uint64_t;
using Vector64 [[gnu::vector_size(64)]] = uint64_t;

// Inlined into each caller, so that it takes the caller's ISA.
template <class Vector>
[[gnu::always_inline]] inline uint64_t read_streams(const uint8_t* from, int64_t stream_bytes) {
  Vector sum{};
  for (int64_t at = 0; at < stream_bytes; at += int64_t{sizeof(Vector)}) {
    Vector part[streams];
#pragma GCC unroll 4
    for (int64_t s = 0; s < streams; ++s) std::memcpy(&part[s], from + s * stream_bytes + at, sizeof(Vector));
    sum += (part[0] ^ part[1]) ^ (part[2] ^ part[3]);
  }
  uint64_t total = 0;
  for (std::size_t lane = 0; lane < sizeof(Vector) / sizeof total; ++lane) total += sum[lane];
  return total;
}

uint64_t read_128(const uint8_t* from, int64_t bytes) { return read_streams<Vector16>(from, bytes); }

#ifdef SCANT_DETAIL_X86
[[gnu::target("avx2")]] uint64_t read_256(const uint8_t* from, int64_t bytes) {
  return read_streams<Vector32>(from, bytes);
}

[[gnu::target("avx512f")]] uint64_t read_512(const uint8_t* from, int64_t bytes) {
  return read_streams<Vector64>(from, bytes);
}
#endif

std::optional<Trial> read_limit(const Shape& /*shape*/) {
  auto* read = read_128;
#ifdef SCANT_DETAIL_X86
  if (scant::cpu::supports(scant::cpu::Isa::avx2)) read = read_256;
  if (scant::cpu::supports(scant::cpu::Isa::avx512)) read = read_512;
#endif
  const int64_t threads = executor().workers;
  const int64_t stream_bytes = buffer_bytes / (threads * streams) / line * line;
  Trial trial;
  trial.run = on_each_thread([read, stream_bytes, from = buffer()](int64_t i) {
    uint64_t sum = read(from + i * streams * stream_bytes, stream_bytes);
    benchmark::DoNotOptimize(sum);
  });
  trial.kernel = "1 GiB, four streams per thread";
  trial.bytes = static_cast<double>(threads * streams * stream_bytes);
  return trial;
}

std::optional<Trial> memcpy_limit(const Shape& /*shape*/) {
  const int64_t threads = executor().workers;
  const int64_t part = buffer_bytes / 2 / threads / line * line;
  Trial trial;
  trial.run = on_each_thread([part, from = buffer()](int64_t i) {
    std::memcpy(from + buffer_bytes / 2 + i * part, from + i * part, static_cast<std::size_t>(part));
  });
  trial.kernel = "512 MiB, counting bytes read and written";
  trial.bytes = static_cast<double>(2 * threads * part);
  return trial;
}

#ifdef SCANT_DETAIL_X86
constexpr int64_t spins = 1000000;
constexpr int64_t chains = 12;  // two units with a latency of 5 need 10

// Runs `step` on accumulator \r for each chain, `spins` times. In assembly, since a compiler would fold the loop.
#define SCANT_BENCH_SPIN(step)                                                                                      \
  int64_t left = spins;                                                                                             \
  __asm__ volatile("vzeroall\n.p2align 6\n1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" step                              \
                   "\n.endr\ndec %0\njnz 1b\nvzeroupper"                                                            \
                   : "+r"(left)                                                                                     \
                   :                                                                                                \
                   : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
                     "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

void fma_256() { SCANT_BENCH_SPIN("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r"); }
void fma_512() { SCANT_BENCH_SPIN("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r"); }
void madd_256() { SCANT_BENCH_SPIN("vpmaddwd %%ymm14, %%ymm15, %%ymm12\nvpaddd %%ymm12, %%ymm\\r, %%ymm\\r"); }
void madd_512() { SCANT_BENCH_SPIN("vpmaddwd %%zmm14, %%zmm15, %%zmm12\nvpaddd %%zmm12, %%zmm\\r, %%zmm\\r"); }
void vnni_512() { SCANT_BENCH_SPIN("vpdpwssd %%zmm14, %%zmm15, %%zmm\\r"); }
void vnni_256() { SCANT_BENCH_SPIN("%{vex%} vpdpwssd %%ymm14, %%ymm15, %%ymm\\r"); }
void bytes_256() { SCANT_BENCH_SPIN("vpmaddubsw %%ymm14, %%ymm15, %%ymm12\nvpaddw %%ymm12, %%ymm\\r, %%ymm\\r"); }
void bytes_512() { SCANT_BENCH_SPIN("vpmaddubsw %%zmm14, %%zmm15, %%zmm12\nvpaddw %%zmm12, %%zmm\\r, %%zmm\\r"); }
void vnni_bytes_256() { SCANT_BENCH_SPIN("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\r"); }
void vnni_bytes_512() { SCANT_BENCH_SPIN("vpdpbusd %%zmm14, %%zmm15, %%zmm\\r"); }
void bf16_512() { SCANT_BENCH_SPIN("vdpbf16ps %%zmm14, %%zmm15, %%zmm\\r"); }

Trial peak(void (*spin)(), int64_t products, const char* how) {
  Trial trial;
  trial.run = on_each_thread([spin](int64_t /*thread*/) { spin(); });
  trial.kernel = how;
  trial.flops = static_cast<double>(2 * products * chains * spins * executor().workers);
  return trial;
}

std::optional<Trial> f32_limit(const Shape& /*shape*/) {
  if (scant::cpu::supports(scant::cpu::Isa::avx512)) return peak(fma_512, 16, "AVX-512 FMA");
  return peak(fma_256, 8, "AVX2 FMA");
}

std::optional<Trial> int16_limit(const Shape& /*shape*/) {
  if (scant::detail::cpu_has(scant::detail::cpu_avx512_vnni)) return peak(vnni_512, 32, "AVX-512 vpdpwssd");
  if (scant::cpu::supports(scant::cpu::Isa::avx512)) return peak(madd_512, 32, "AVX-512 vpmaddwd and vpaddd");
  if (has_flag("avx_vnni")) return peak(vnni_256, 16, "AVX-VNNI vpdpwssd");
  return peak(madd_256, 16, "AVX2 vpmaddwd and vpaddd");
}

std::optional<Trial> int8_limit(const Shape& /*shape*/) {
  if (scant::detail::cpu_has(scant::detail::cpu_avx512_vnni)) return peak(vnni_bytes_512, 64, "AVX-512 vpdpbusd");
  if (scant::cpu::supports(scant::cpu::Isa::avx512)) return peak(bytes_512, 64, "AVX-512 vpmaddubsw and vpaddw");
  if (has_flag("avx_vnni")) return peak(vnni_bytes_256, 32, "AVX-VNNI vpdpbusd");
  return peak(bytes_256, 32, "AVX2 vpmaddubsw and vpaddw");
}

std::optional<Trial> bf16_limit(const Shape& /*shape*/) {
  if (!scant::detail::cpu_has(scant::detail::cpu_avx512_bf16)) return std::nullopt;
  return peak(bf16_512, 32, "AVX-512 vdpbf16ps");
}
#endif

void add_limits(Catalog& catalog) {
  catalog.limits.push_back({"limit-read", read_limit});
  catalog.limits.push_back({"limit-memcpy", memcpy_limit});
#ifdef SCANT_DETAIL_X86
  if (!scant::cpu::supports(scant::cpu::Isa::avx2)) return;
  catalog.limits.push_back({"limit-f32", f32_limit});
  catalog.limits.push_back({"limit-int16", int16_limit});
  catalog.limits.push_back({"limit-int8", int8_limit});
  catalog.limits.push_back({"limit-bf16", bf16_limit});
#endif
}

const Registration registration(add_limits);

}  // namespace
}  // namespace bench
