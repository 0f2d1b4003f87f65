// Owned host memory, aligned to a cache line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "scant/core/status.hpp"

namespace scant::detail {

inline constexpr int64_t cache_line = 64;

// `alignment` is a power of two.
inline uint8_t* aligned_up(void* memory, int64_t alignment) {
  return static_cast<uint8_t*>(memory) +
         ((0 - reinterpret_cast<uintptr_t>(memory)) & static_cast<uintptr_t>(alignment - 1));
}

// It aligns a plain allocation, since glibc's aligned ones cannot reuse a freed block of their own size.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer(Buffer&& other) noexcept : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() { ::operator delete(data_); }

  // Makes room for `bytes`. Growing drops the contents.
  Status reserve(const char* op, int64_t bytes) {
    if (bytes <= size_) return {};
    void* grown = ::operator new(static_cast<std::size_t>(bytes) + cache_line - 1, std::nothrow);
    if (grown == nullptr) return fail(StatusCode::out_of_memory, op, ": cannot allocate ", bytes, " bytes");
    ::operator delete(std::exchange(data_, grown));
    size_ = bytes;
    return {};
  }

  void* data() const { return aligned_up(data_, cache_line); }
  int64_t size() const { return size_; }

 private:
  void* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace scant::detail
