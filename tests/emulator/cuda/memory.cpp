#include "emulator/cuda/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <new>
#include <stdexcept>

#include "emulator/cuda/fault.hpp"

namespace scant::test::emulator {
namespace {

constexpr uintptr_t arena_bytes = uintptr_t{64} << 30U;
// An allocation starts this far into its page, so that it has no more alignment than cudaMalloc promises.
constexpr uintptr_t alignment = 256;

void* pointer_to(uintptr_t address) { return reinterpret_cast<void*>(address); }

uintptr_t page_bytes() {
  static const auto bytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

uintptr_t page_below(uintptr_t address) { return address / page_bytes() * page_bytes(); }
uintptr_t page_above(uintptr_t address) { return page_below(address + page_bytes() - 1); }

// With a spare page, so that a small overrun does not reach the next allocation.
uintptr_t footprint(uintptr_t bytes) { return page_above(alignment + bytes) + page_bytes(); }

void* map_closed(void* at, uintptr_t bytes) {
  return mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0), -1,
              0);
}

}  // namespace

Memory::Opened::Opened(uintptr_t first, uintptr_t bytes)
    : pages_(pointer_to(page_below(first))), bytes_(page_above(first + bytes) - page_below(first)) {
  if (mprotect(pages_, bytes_, PROT_READ | PROT_WRITE) != 0) {
    throw std::runtime_error("emulator: the system has too little memory for the device's");
  }
}

Memory::Opened::~Opened() { mprotect(pages_, bytes_, PROT_NONE); }

Memory::Memory() {
  void* arena = map_closed(nullptr, arena_bytes);
  if (arena == MAP_FAILED) throw std::runtime_error("emulator: there is no address space for device memory");
  arena_ = address_of(arena);
}

Memory::~Memory() { munmap(pointer_to(arena_), arena_bytes); }

// The next gap that is wide enough, going round once. 0 if there is none.
uintptr_t Memory::take_pages(uintptr_t bytes) {
  for (uintptr_t offset : {next_, uintptr_t{0}}) {
    while (offset + bytes <= arena_bytes) {
      const auto after = live_.lower_bound(arena_ + offset);
      if (after == live_.end() || after->first >= arena_ + offset + bytes) {
        next_ = offset + bytes;
        reached_ = std::max(reached_, next_);
        return arena_ + offset;
      }
      offset = page_below(after->first) + footprint(after->second.bytes) - arena_;
    }
  }
  return 0;
}

void* Memory::allocate(std::size_t bytes, int device) {
  if (bytes > arena_bytes) return nullptr;
  void* memory = nullptr;
  if (device == Allocation::pinned) {
    memory = ::operator new (bytes, std::align_val_t{alignment}, std::nothrow);
    if (memory == nullptr) return nullptr;
    std::memset(memory, 0xFF, bytes);
  } else {
    const uintptr_t pages = take_pages(footprint(bytes));
    if (pages == 0) return nullptr;
    memory = pointer_to(pages + alignment);
#ifdef MADV_HUGEPAGE
    // Every wait opens and closes every page, and a workspace of 32 MiB has many small ones.
    if (bytes >= 4 << 20) madvise(pointer_to(pages), footprint(bytes), MADV_HUGEPAGE);
#endif
    const Opened opened(pages + alignment, bytes);
    std::memset(memory, 0xFF, bytes);
  }
  live_[address_of(memory)] = {address_of(memory), bytes, device};
  return memory;
}

void Memory::free(const Allocation& allocation) {
  const uintptr_t first = allocation.first;
  if (allocation.device == Allocation::pinned) {
    ::operator delete (pointer_to(first), std::align_val_t{alignment});
  } else {
    map_closed(pointer_to(page_below(first)), footprint(allocation.bytes));
  }
  live_.erase(first);
}

const Allocation* Memory::last_from(uintptr_t address) const {
  const auto after = live_.upper_bound(address);
  return after == live_.begin() ? nullptr : &std::prev(after)->second;
}

const Allocation* Memory::find(const void* pointer, uintptr_t bytes) const {
  const Allocation* found = last_from(address_of(pointer));
  return found != nullptr && found->holds(address_of(pointer), bytes) ? found : nullptr;
}

std::string Memory::describe(const void* pointer) const {
  const uintptr_t address = address_of(pointer);
  if (address < page_bytes()) return sentence("byte ", address, " from a null pointer");
  const Allocation* near = last_from(address + alignment);
  if (near == nullptr || address >= near->first + near->bytes + page_bytes()) {
    return address - arena_ < arena_bytes ? "device memory that is freed or was never allocated" : "a host address";
  }
  return sentence("byte ", static_cast<int64_t>(address - near->first), " of an allocation of ", near->bytes, " bytes ",
                  near->device == Allocation::pinned ? "of pinned memory" : sentence("on device ", near->device));
}

}  // namespace scant::test::emulator
