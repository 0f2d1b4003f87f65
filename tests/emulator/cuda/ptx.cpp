// The emulated PTX wrappers that act on the running block, and the checks of their addresses.
#include "emulator/cuda/ptx.hpp"

#include <algorithm>
#include <cstddef>

#include "emulator/cuda/block.hpp"
#include "emulator/cuda/floats.hpp"

namespace scant::test::emulator {
namespace {

Block& enter(Site site) {
  running_block->thread().site = site;
  return *running_block;
}

std::string describe(const Block& block, const void* pointer) {
  const auto offset = static_cast<int64_t>(address_of(pointer) - address_of(block.shared));
  const int size = block.launch->grid.shared_bytes;
  // The block is on the heap, so only an address close to it is likely to have been meant for it.
  if (size > 0 && offset >= -256 && offset < 2 * int64_t{size} && block.launch->memory->find(pointer, 1) == nullptr) {
    return sentence("byte ", offset, " of a shared block of ", size, " bytes");
  }
  return block.launch->memory->describe(pointer);
}

[[noreturn]] SCANT_DETAIL_COLD void refuse(cudaError_t error, const char* access, const void* pointer, int bytes,
                                           const char* why) {
  trap(error, access, " of ", bytes, " bytes at ", describe(*running_block, pointer), why);
}

inline void check_alignment(const char* access, const void* pointer, int bytes) {
  if ((address_of(pointer) & static_cast<uintptr_t>(bytes - 1)) == 0) return;
  refuse(cudaErrorMisalignedAddress, access, pointer, bytes, " is misaligned");
}

// -1 unless all of the range is in shared memory.
inline int shared_offset(const Block& block, const void* pointer, int bytes) {
  const Allocation all{address_of(block.shared), static_cast<uintptr_t>(block.launch->grid.shared_bytes)};
  if (!all.holds(address_of(pointer), static_cast<uintptr_t>(bytes))) return -1;
  return static_cast<int>(address_of(pointer) - all.first);
}

inline int check_shared(const Block& block, const char* access, const void* pointer, int bytes) {
  check_alignment(access, pointer, bytes);
  const int offset = shared_offset(block, pointer, bytes);
  if (offset < 0) refuse(cudaErrorIllegalAddress, access, pointer, bytes, " is outside shared memory");
  return offset;
}

void check_allocated(Block& block, const char* access, const void* pointer, int bytes) {
  for (const Allocation& allocation : block.recent) {
    if (allocation.holds(address_of(pointer), static_cast<uintptr_t>(bytes))) return;
  }
  const Allocation* found = block.launch->memory->find(pointer, static_cast<uintptr_t>(bytes));
  if (found == nullptr) refuse(cudaErrorIllegalAddress, access, pointer, bytes, " is out of bounds");
  if (found->device != block.launch->device && found->device != Allocation::pinned) {
    refuse(cudaErrorIllegalAddress, access, pointer, bytes, " is on another device than the kernel");
  }
  std::copy_backward(std::begin(block.recent), std::end(block.recent) - 1, std::end(block.recent));
  block.recent[0] = *found;
}

inline void check_global(Block& block, const char* access, const void* pointer, int bytes, bool writes = false) {
  const Thread& thread = block.thread();
  if (thread.is_early && (writes || !thread.reads_early || block.last_written.holds(address_of(pointer))))
    refuse(cudaErrorLaunchFailure, access, pointer, bytes, " comes before wait_for_last_kernel()");
  if (writes) block.written.add(address_of(pointer), static_cast<uintptr_t>(bytes));
  check_allocated(block, access, pointer, bytes);
}

// Gives the offset in shared memory, or -1 for global memory.
inline int check_either(Block& block, const char* access, const void* pointer, int bytes, bool writes = false) {
  check_alignment(access, pointer, bytes);
  const int offset = shared_offset(block, pointer, bytes);
  if (offset < 0) {
    check_global(block, access, pointer, bytes, writes);
  } else {
    block.banks.note(block.lane(), block.thread().site.line, offset, bytes);
  }
  return offset;
}

void trace(const Block& block, const void* from, int bytes, int started, int landed) {
  if (block.launch->reads != nullptr)
    block.launch->reads->push_back({address_of(from), bytes, block.index, started, landed});
}

template <int Size>
void start_copy(void* to, const void* from, int bytes, Site site) {
  Block& block = enter(site);
  Thread& thread = block.thread();
  if (bytes < 0 || bytes > Size) trap(cudaErrorIllegalInstruction, "a copy of ", Size, " bytes cannot read ", bytes);
  const int offset = check_shared(block, "a copy's write", to, Size);
  check_alignment("a copy's read", from, Size);
  if (bytes > 0) check_global(block, "a copy's read", from, bytes);
  block.races.start_copy(offset, Size, thread.index);
  block.banks.note(block.lane(), site.line, offset, Size);
  std::memset(to, 0xFF, Size);
  thread.copies.push_back({from, offset, Size, bytes, thread.groups, thread.waits});
}

void start_mma(Stop stop, float* c, const detail::gpu::Words<4>& a, uint32_t b0, uint32_t b1, Site site) {
  Block& block = *running_block;
  Fragments& fragments = block.operands.fragments;
  const int lane = block.lane();
  std::memcpy(fragments.a[lane], a.at, sizeof(a.at));
  fragments.b[lane][0] = b0;
  fragments.b[lane][1] = b1;
  fragments.c[lane] = c;
  block.stop_at(stop, site);
}

uint32_t exchange(Stop stop, uint32_t value, int from_lane, Site site) {
  Block& block = *running_block;
  const int lane = block.lane();
  uint32_t result = 0;
  block.operands.values[lane] = value;
  block.operands.sources[lane] = from_lane & 31;
  block.operands.results[lane] = &result;
  block.stop_at(stop, site);
  return result;
}

// The word that an atomic is about to change.
uint32_t start_atomic(const void* word, Site site) {
  Block& block = enter(site);
  const int offset = check_either(block, "an atomic", word, 4, true);
  if (offset >= 0) block.races.atomic(offset, block.thread().index);
  uint32_t before = 0;
  std::memcpy(&before, word, sizeof(before));
  return before;
}

void require_fp8_conversions(Site site) {
  const int sm = enter(site).launch->sm;
  if (sm < 89) trap(cudaErrorIllegalInstruction, "sm_", sm, " has no conversions to FP8");
}

}  // namespace

void check_load(const void* from, int bytes, Site site) {
  Block& block = enter(site);
  const int offset = check_either(block, "a load", from, bytes);
  if (offset >= 0) block.races.read(offset, bytes, block.thread().index);
  if (offset < 0) trace(block, from, bytes, 0, 0);
}

void check_store(const void* to, int bytes, Site site) {
  Block& block = enter(site);
  const int offset = check_either(block, "a store", to, bytes, true);
  if (offset >= 0) block.races.write(offset, bytes, block.thread().index);
}

// Copies that were never committed belong to no group, and stay in flight.
void land_copies(int pending_groups) {
  Block& block = *running_block;
  Thread& thread = block.thread();
  ++thread.waits;
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.groups - pending_groups; ++copy) {
    uint8_t* to = block.shared + copy->offset;
    if (copy->bytes < copy->size) std::memset(to, 0, static_cast<std::size_t>(copy->size));
    if (copy->bytes > 0) std::memcpy(to, copy->from, static_cast<std::size_t>(copy->bytes));
    block.races.land_copy(copy->offset, copy->size, thread.index);
    trace(block, copy->from, copy->bytes, copy->waits, thread.waits);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

void load_matrices(uint32_t* words, const void* row, bool transposed, Site site) {
  Block& block = enter(site);
  const int offset = check_shared(block, "a matrix row", row, 16);
  block.races.read(offset, 16, Races::several_threads);
  block.operands.sources[block.lane()] = offset;
  block.operands.results[block.lane()] = words;
  block.stop_at(transposed ? Stop::load_transposed : Stop::load_matrices, site);
}

}  // namespace scant::test::emulator

namespace scant::detail::gpu {
inline namespace SCANT_DETAIL_CUDA_BUILD {

using namespace test::emulator;

int thread_index() { return running_block->thread().index; }
int block_threads() { return running_block->launch->grid.threads; }
uint32_t block_index() { return running_block->index; }
uint32_t grid_blocks() { return static_cast<uint32_t>(running_block->launch->grid.blocks); }

uint8_t* shared_memory() { return running_block->shared; }

uint32_t shared_address(const void* pointer, CallSite site) {
  return static_cast<uint32_t>(check_shared(enter(site), "a shared address", pointer, 1));
}

void atomic_max(void* word, uint32_t value, CallSite site) {
  if (value > start_atomic(word, site)) std::memcpy(word, &value, sizeof(value));
}

uint32_t atomic_add(void* word, uint32_t value, CallSite site) {
  const uint32_t before = start_atomic(word, site);
  value += before;
  std::memcpy(word, &value, sizeof(value));
  return before;
}

void wait_for_last_kernel() { running_block->thread().is_early = false; }
void allow_early_reads() { running_block->thread().reads_early = true; }
void prefetch(const void* byte, CallSite site) { check_allocated(enter(site), "a prefetch", byte, 1); }

void sync_block(CallSite site) { running_block->stop_at(Stop::barrier, site); }

uint32_t shuffle_xor(uint32_t value, int mask, CallSite site) {
  return shuffle(value, running_block->lane() ^ mask, site);
}
uint32_t shuffle(uint32_t value, int from_lane, CallSite site) {
  return exchange(Stop::shuffle, value, from_lane, site);
}
uint32_t ballot(bool vote, CallSite site) { return exchange(Stop::ballot, vote ? 1 : 0, 0, site); }

void copy_async_16(void* to, const void* from, int bytes, CallSite site) { start_copy<16>(to, from, bytes, site); }
void copy_async_4(void* to, const void* from, int bytes, CallSite site) { start_copy<4>(to, from, bytes, site); }
void copy_async_8(void* to, const void* from, CallSite site) { start_copy<8>(to, from, 8, site); }
void commit_copies() { ++running_block->thread().groups; }

void mma_bf16(float (&c)[4], const Words<4>& a, uint32_t b0, uint32_t b1, CallSite site) {
  start_mma(Stop::mma_bf16, c, a, b0, b1, site);
}

void mma_f16(float (&c)[4], const Words<4>& a, uint32_t b0, uint32_t b1, CallSite site) {
  start_mma(Stop::mma_f16, c, a, b0, b1, site);
}

bool has_fp8_conversions() { return running_block->launch->sm >= 89; }

uint32_t pack_e4m3(float low, float high, CallSite site) {
  require_fp8_conversions(site);
  return to_e4m3(low) | to_e4m3(high) << 8U;
}

uint32_t pack_e5m2(float low, float high, CallSite site) {
  require_fp8_conversions(site);
  return to_e5m2(low) | to_e5m2(high) << 8U;
}

}  // namespace SCANT_DETAIL_CUDA_BUILD
}  // namespace scant::detail::gpu
