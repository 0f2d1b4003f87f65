#include "emulator/cublaslt/algorithm.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "emulator/cublaslt/refusal.hpp"

namespace scant::test::cublaslt {
namespace {

constexpr uint64_t signature = 0x5ca9'7a16'0c0b'1a57;  // unlike zeroed or forgotten memory

static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t) && std::is_trivial_v<Algorithm>);

template <class T, class... Values>
std::array<T, sizeof...(Values)> array_of(Values... values) {
  return {static_cast<T>(values)...};
}

std::array<int32_t, 3> sizes_of(const Problem& p) { return array_of<int32_t>(p.m(), p.n(), p.k()); }
std::array<uint8_t, 4> types_of(const Problem& p) { return array_of<uint8_t>(p.a.type, p.b.type, p.c.type, p.d.type); }

// What selects a kernel. One that was picked without scale pointers need not apply them, as XLA found.
constexpr const char* feature_names[] = {"transposition of A", "transposition of B", "scale mode of A",
                                         "scale mode of B",    "use of A's scale",   "use of B's scale",
                                         "epilogue",           "pointer mode",       "accumulation"};
std::array<uint8_t, std::size(feature_names)> features_of(const Problem& p) {
  return array_of<uint8_t>(p.a.k_contiguous, p.b.k_contiguous, p.a.mode, p.b.mode, p.a.scale != nullptr,
                           p.b.scale != nullptr, int{p.has_bias} + 2 * int{p.has_gelu}, p.device_scalars,
                           p.fast_accumulation);
}

// The widest load, up to 16 bytes, that divides both a column and the step to the next.
uint8_t column_alignment(const Matrix& x) {
  return static_cast<uint8_t>(
      std::min(16U, alignment_of(static_cast<uint64_t>((x.rows | x.ld) * bits_of(x.type) / 8))));
}

bool declines(const Problem& p, const Preference& preference, Emulation::Refusal when) {
  return when == Emulation::Refusal::always || (when == Emulation::Refusal::with_bias && p.has_bias) ||
         (when == Emulation::Refusal::without_workspace && preference.workspace_limit == 0);
}

}  // namespace

Algorithm Algorithm::pick(const Problem& p, const Preference& preference, const Emulation& emulation) {
  Algorithm picked{};
  picked.signature_ = signature;
  picked.sizes_ = sizes_of(p);
  picked.types_ = types_of(p);
  picked.features_ = features_of(p);
  picked.workspace_bytes_ = std::min(preference.workspace_limit, static_cast<uint64_t>(2048 + p.m() * p.n() / 16));
  for (size_t i = 0; i < 4; ++i) {
    const Matrix& x = *p.matrices()[i];
    const int64_t min_alignment = p.a.narrow() ? 16 : bits_of(x.type) / 8;
    require(preference.alignments[i] >= min_alignment, unsupported, x.name, " is aligned to ", preference.alignments[i],
            " bytes, but every kernel needs ", min_alignment);
    picked.pointer_alignments_[i] = static_cast<uint16_t>(preference.alignments[i]);
    picked.column_alignments_[i] = column_alignment(x);
  }
  require(!declines(p, preference, emulation.refusal), unsupported, "the emulation is set to find no algorithm");
  return picked;
}

Algorithm Algorithm::unpack(const cublasLtMatmulAlgo_t& packed) {
  Algorithm algorithm{};
  std::memcpy(static_cast<void*>(&algorithm), &packed, sizeof algorithm);
  require(algorithm.signature_ == signature, invalid, "the algorithm did not come from the heuristic");
  return algorithm;
}

cublasLtMatmulAlgo_t Algorithm::pack() const {
  cublasLtMatmulAlgo_t packed{};
  std::memcpy(&packed, this, sizeof *this);
  return packed;
}

void Algorithm::check_fits(const Problem& p, const Buffers& buffers, const Emulation& emulation) const {
  require(types_ == types_of(p), invalid, "the algorithm was picked for other data types");
  const auto features = features_of(p);
  for (size_t i = 0; i < features.size(); ++i) {
    require(features_[i] == features[i], unsupported, "the algorithm was picked for another ", feature_names[i]);
  }
  require(!emulation.algorithms_fit_one_size || sizes_ == sizes_of(p), unsupported,
          "the algorithm was picked for m = ", sizes_[0], ", n = ", sizes_[1], ", k = ", sizes_[2]);
  for (size_t i = 0; i < 4; ++i) {
    const Matrix& x = *p.matrices()[i];
    const uint32_t alignment = alignment_of(buffers.matrices()[i]);
    require(alignment >= pointer_alignments_[i], unsupported, x.name, " is aligned to ", alignment,
            " bytes, but the heuristic was told ", pointer_alignments_[i]);
    require(column_alignment(x) >= column_alignments_[i], unsupported, "the algorithm was picked for columns of ",
            x.name, " in multiples of ", int{column_alignments_[i]}, " bytes");
  }
  require(buffers.workspace_bytes >= workspace_bytes_, invalid, "the workspace has ", buffers.workspace_bytes,
          " bytes, but the algorithm needs ", workspace_bytes_);
}

}  // namespace scant::test::cublaslt
