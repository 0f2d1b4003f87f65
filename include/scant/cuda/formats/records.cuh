// Records: the layout that repack() gives a weight for the streaming kernel.
//
// A record holds a band of 32 rows by a k-tile of 128 inputs, and a band's records follow each other along K. It starts
// with `bits` vectors of 512 bytes. Lane 4g + t has 16 bytes of each, which are a word for each of rows 4g to 4g + 3.
// The scales follow, in slots that each serve an equal part of the k-tile. Padding holds finite values.
#pragma once

#include "scant/cuda/formats/decoder.cuh"
#include "scant/cuda/formats/record_sizes.hpp"

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

template <class Byte>
SCANT_DETAIL_DEVICE Byte* record_at(Byte* first, int64_t band_step, int bytes, int64_t n, int64_t k) {
  return first + (n >> 5) * band_step + (k >> 7) * bytes;
}

// Where a vector has row n's word for the t-th of the four lanes that share the row.
SCANT_DETAIL_DEVICE int word_in_vector(int64_t n, int t) {
  const auto row = static_cast<int>(n & 31);
  return 64 * (row >> 2) + 16 * t + 4 * (row & 3);
}

// One input of four adjacent rows. A weight is its code times its scale, times any global scale.
struct RecordValues {
  Fragment<4> codes;
  Fragment<4> scales;
};

// What the kernel that writes records is given. A thread writes one lane's words of one row.
struct RecordTarget {
  SCANT_DETAIL_DEVICE uint8_t* at(int64_t n, int64_t k) const { return record_at(data, band_step, bytes, n, k); }

  uint8_t* data;
  int64_t band_step;
  int bytes;
  int slots;
};

// A format in records gives the streaming kernel:
//   bits       the vectors in a record
//   run        the adjacent inputs that a lane takes, 8 or 16, before the next lane's come
//   groups     the set of its kernels, by their groups of 8 rows of x. Each takes a second to compile, so only the
//              formats that need all four have them
//   has_fine   whether it has a second Reader, for weights whose Rules say is_fine. Up to 1024 bytes may then follow
//              the vectors, and otherwise 512
//   Rules      made from the weight on the host. With reads_global_scale they have that as `global`
//   gain()     what the epilogue must still multiply the sums by
//   Reader     for a Half, made for the warp's record in the first stage. Its add() multiplies the one in a stage by x,
//              in four steps of 32 inputs

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
