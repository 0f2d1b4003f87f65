// The one check of the PTX itself: the same probe on a card and in the host emulation must give the same bits.
#include <cmath>
#include <ios>
#include <set>

#include "emulator/cuda/harness.hpp"
#include "support/random.hpp"

#include "fixture/probe.cuh"

namespace scant::test {
namespace {

using namespace detail::gpu;
using Values = std::vector<uint32_t>;

constexpr std::size_t words = 4 * Probe::count;

// 32 of each kind: 16 magnitudes with both signs. Those of f32 include the ends of the narrow formats' ranges.
constexpr uint32_t f32_edges[16] = {0,          1,          0x007FFFFF, 0x00800000, 0x33000000, 0x37000000,
                                    0x3A800000, 0x3F800000, 0x3F800001, 0x43E80000, 0x47700000, 0x477FF000,
                                    0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC12345};
constexpr uint32_t bf16_edges[16] = {0,      1,      3,      0x007F, 0x0080, 0x3F00, 0x3F80, 0x3F88,
                                     0x3F98, 0x4000, 0x7B80, 0x7E80, 0x7F7F, 0x7F80, 0x7F81, 0x7FC1};
constexpr uint32_t f16_edges[16] = {0,      1,      3,      0x03FF, 0x0400, 0x3800, 0x3C00, 0x3C01,
                                    0x3E00, 0x4000, 0x5C00, 0x7400, 0x7BFF, 0x7C00, 0x7C01, 0x7E01};

// The first half of a, b and c is every triple of edges.
uint32_t edge(const uint32_t (&edges)[16], uint32_t sign, std::size_t i, int operand) {
  const std::size_t pick = i >> (5 * operand) & 31U;
  return edges[pick / 2] | (pick % 2 != 0 ? sign : 0);
}

// Any bits, or an exponent that the narrow formats reach and a mantissa at or beside a tie.
uint32_t random_f32(Random& random) {
  const uint32_t bits = random.bits();
  if (random.between(0, 3) == 0) return bits;
  const uint32_t mantissa = bits & 0x7FFFFFU & ~0U << random.between(0, 22);
  return (bits & 0x80000000) + (static_cast<uint32_t>(random.between(100, 145)) << 23U) + mantissa +
         static_cast<uint32_t>(random.between(-1, 1));
}

// Integers keep mma's sums exact in any order, and the half in the addend keeps them from the question of a zero's
// sign.
uint32_t mma_input(Probed wrapper, int operand, Random& random) {
  const auto low = static_cast<float>(random.between(-100, 100));
  const auto high = static_cast<float>(random.between(-100, 100));
  if (operand == 2) return as_bits(low + 0.5F);
  // Now and then an infinity or a NaN.
  const float first = random.between(0, 999) == 0 ? (random.coin() ? INFINITY : NAN) : low;
  return wrapper == Probed::mma_f16 || wrapper == Probed::wgmma_f16 ? pack_f16(first, high) : pack_bf16(first, high);
}

uint32_t input(Probed wrapper, int operand, std::size_t i, Random& random) {
  const bool edges = i < words / 2;
  switch (wrapper) {
    case Probed::wgmma_bf16:
    case Probed::wgmma_f16:
    case Probed::mma_bf16:
    case Probed::mma_f16: return mma_input(wrapper, operand, random);
    case Probed::permute:
    case Probed::widen_f16: return random.bits() << 16U | (operand == 1 ? random.bits() : static_cast<uint32_t>(i));
    case Probed::fma_bf16x2:
      return random.bits() << 16U | (edges ? edge(bf16_edges, 0x8000, i, operand) : random_f32(random) >> 16U);
    case Probed::fma_f16x2:
    case Probed::mul_f16x2: return edges ? random.bits() << 16U | edge(f16_edges, 0x8000, i, operand) : random.bits();
    case Probed::bit_casts:
    case Probed::add_rn:
    case Probed::mul_rn:
    case Probed::fma_rn:
    case Probed::div_rn:
    case Probed::max_of:
    case Probed::max_magnitude:
    case Probed::fms_rn:
    case Probed::exp2_approx:
    case Probed::pack_bf16:
    case Probed::pack_f16:
    case Probed::pack_e4m3:
    case Probed::pack_e5m2: return edges ? edge(f32_edges, 0x80000000, i, operand) : random_f32(random);
    default: return random.bits();
  }
}

struct Outcome {
  cudaError_t error = cudaSuccess;
  int built_for = 0;
  Values a, b, c, out;
};

Outcome probe(Fixture& fixture, cudaError_t (*start)(const Probe&, cudaStream_t, int&), Probed wrapper) {
  Outcome outcome;
  Random random(static_cast<uint64_t>(wrapper));
  std::vector<std::shared_ptr<uint8_t>> buffers;
  for (Values* values : {&outcome.a, &outcome.b, &outcome.c, &outcome.out}) {
    const auto operand = static_cast<int>(buffers.size());
    values->resize(words);
    for (std::size_t i = 0; i < words && operand < 3; ++i) (*values)[i] = input(wrapper, operand, i, random);
    buffers.push_back(fixture.allocate(4 * words));
    fixture.upload(buffers.back().get(), values->data(), 4 * words);
  }
  const auto buffer = [&](std::size_t i) { return reinterpret_cast<Words<4>*>(buffers[i].get()); };
  const auto stream = fixture.stream();
  outcome.error = start({wrapper, buffer(0), buffer(1), buffer(2), buffer(3)}, stream.get(), outcome.built_for);
  if (outcome.error == cudaSuccess) fixture.download(outcome.out.data(), buffer(3), 4 * words);
  return outcome;
}

Outcome probe_emulation(const Emulation& emulation, Probed wrapper) {
  return probe(*emulated_fixture(emulation), probing::start, wrapper);
}

testing::AssertionResult same_output(const Outcome& got, const Outcome& want, int64_t last_places = 0) {
  testing::Message message;
  int differences = 0;
  for (std::size_t i = 0; i < words; ++i) {
    if (std::abs(int64_t{got.out[i]} - want.out[i]) <= last_places || ++differences > 8) continue;
    message << "\nword " << std::dec << i << std::hex << " is " << got.out[i] << ", but the emulation gives "
            << want.out[i] << " for a = " << got.a[i] << ", b = " << got.b[i] << ", c = " << got.c[i];
  }
  if (differences == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << differences << " words differ:" << message;
}

void compare_with_card(Probed wrapper) {
  const Result<std::unique_ptr<Fixture>> fixture = hardware_fixture();
  if (!fixture.ok()) GTEST_SKIP() << fixture.message();
  const Outcome card = probe(**fixture, start_probe_on_card, wrapper);
  if (card.error == cudaErrorNotSupported) GTEST_SKIP() << "the card runs code for sm_" << card.built_for;
  ASSERT_EQ(card.error, cudaSuccess) << cudaGetErrorName(card.error);
  const Outcome emulated = probe_emulation({card.built_for}, wrapper);
  ASSERT_EQ(emulated.error, cudaSuccess);
  EXPECT_TRUE(same_output(card, emulated, wrapper == Probed::exp2_approx ? 3 : 0));
}

// A card keeps no order among its threads, so the probe must not depend on one.
void check_in_emulation(Probed wrapper) {
  Emulation reversed;
  reversed.reverse_order = true;
  const Outcome forward = probe_emulation({}, wrapper);
  ASSERT_EQ(forward.error, cudaSuccess);
  EXPECT_TRUE(same_output(probe_emulation(reversed, wrapper), forward));
  EXPECT_GT(std::set<uint32_t>(forward.out.begin(), forward.out.end()).size(), 100U);
}

#define SCANT_PROBE_TESTS(name)                             \
  TEST(Wrappers, name) { compare_with_card(Probed::name); } \
  TEST(ProbeInEmulation, name) { check_in_emulation(Probed::name); }
SCANT_PROBES(SCANT_PROBE_TESTS)
#undef SCANT_PROBE_TESTS

}  // namespace
}  // namespace scant::test
