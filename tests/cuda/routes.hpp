// The ways through the two back ends, as lists to sweep over.
#pragma once

#include <vector>

#include "cuda/machine.hpp"
#include "support/products.hpp"

namespace scant::test {

inline constexpr Layout f32 = dense(DType::f32);
inline constexpr Layout f16 = dense(DType::f16);
inline constexpr Layout bf16 = dense(DType::bf16);
inline constexpr Layout swizzled_mxfp8 = mxfp8.with(Swizzle::tile_32_4_4);
inline constexpr Layout swizzled_nvfp4 = nvfp4.with(Swizzle::tile_32_4_4);
inline constexpr Layout comfy_nvfp4 = swizzled_nvfp4.with(Nibbles::high_first);

// On either side of the most rows that count as few.
inline constexpr int64_t few_and_tiled_rows[] = {3, 19};

// By NVIDIA's table and not by the library's: the recipe that the card has for a pairing, or null.
const char* recipe_on(const Machine& machine, const Pairing& pairing);

// One for each recipe of the card, and for each way in which its operands may have to be prepared.
std::vector<Pairing> native_pairings(const Machine& machine);

// One for each decoder of our own kernels, in each type that it computes in.
std::vector<Pairing> decoder_pairings();

struct Route {
  Pairing pairing;
  bool native;
};

// Our kernels are the same code on every card, so among the emulations only sm_80 takes them.
bool tests_own_kernels(const Machine& machine);
std::vector<Route> routes(const Machine& machine);
// One for each recipe and each of our epilogues, for what does not depend on how operands are read.
std::vector<Route> short_routes(const Machine& machine);

bool takes_input_scale(Layout w);

// A random product with the back end forced, except where cuBLASLt may decline to copy w.
Product product_on(const Route& route, Shape shape, uint64_t seed = 1);
Product own_product(const Pairing& pairing, Shape shape, uint64_t seed = 1);

}  // namespace scant::test
