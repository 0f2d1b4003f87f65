// A string builder for messages. It never throws: when memory runs out, the text stops growing.
#pragma once

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>

namespace scant::detail {

// Specialize with `static void append(Text&, const T&)` to let a type appear in messages.
template <class T, class = void>
struct Printer;

class Text {
 public:
  Text() = default;
  Text(const Text& other) { append(other.c_str()); }
  Text(Text&& other) noexcept : chars_(std::exchange(other.chars_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Text& operator=(Text other) noexcept {
    std::swap(chars_, other.chars_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Text() {
    if (chars_ != nullptr) std::free(chars_);
  }

  const char* c_str() const { return chars_ != nullptr ? chars_ : ""; }
  bool empty() const { return size_ == 0; }

  template <class... Parts>
  Text& add(const Parts&... parts) {
    (add_one(parts), ...);
    return *this;
  }

 private:
  template <class T>
  void add_one(const T& part) {
    if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      append(part);
    } else if constexpr (std::is_same_v<T, Text>) {
      append(part.c_str());
    } else if constexpr (std::is_floating_point_v<T>) {
      append_number("%g", static_cast<double>(part));
    } else if constexpr (std::is_unsigned_v<T>) {
      append_number("%llu", static_cast<unsigned long long>(part));
    } else if constexpr (std::is_integral_v<T>) {
      append_number("%lld", static_cast<long long>(part));
    } else {
      Printer<T>::append(*this, part);
    }
  }

  template <class Number>
  void append_number(const char* format, Number value) {
    char digits[32];
    if (std::snprintf(digits, sizeof digits, format, value) > 0) append(digits);
  }

  void append(std::string_view more) {
    if (more.empty()) return;
    auto* grown = static_cast<char*>(std::realloc(chars_, size_ + more.size() + 1));
    if (grown == nullptr) return;
    chars_ = grown;
    std::memcpy(chars_ + size_, more.data(), more.size());
    size_ += more.size();
    chars_[size_] = '\0';
  }

  char* chars_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace scant::detail
