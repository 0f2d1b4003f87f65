// What the tensor cores do for one warp.
#pragma once

#include <cstdint>

namespace scant::test::emulator {

// The registers of mma.sync.m16n8k16, by lane.
struct Fragments {
  uint32_t a[32][4];
  uint32_t b[32][2];
  float* c[32];
};

// The 16 products of an element are summed in f32 and then added to it. A card keeps a few more bits, and truncates.
void multiply_bf16(const Fragments& fragments);
void multiply_f16(const Fragments& fragments);

}  // namespace scant::test::emulator
