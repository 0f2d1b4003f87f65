// Scratch folders, and safetensors files built byte by byte, so that the reader's tests do not lean on the writer.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "scant/core/status.hpp"
#include "scant/core/view.hpp"

// Declares `name` as the value of a Result, or fails the test with its message.
#define ASSERT_VALUE(name, ...)                               \
  const auto name##_result = (__VA_ARGS__);                   \
  ASSERT_TRUE(name##_result.ok()) << name##_result.message(); \
  const auto& name = *name##_result /* NOLINT(bugprone-macro-parentheses) */

namespace scant::test {

namespace fs = std::filesystem;

class InScratchFolder : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = (fs::temp_directory_path() / "scant-io-XXXXXX").string();
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder_ = pattern;
  }

  void TearDown() override {
    std::error_code ignored;
    if (!folder_.empty()) fs::remove_all(folder_, ignored);
  }

  const std::string& folder() const { return folder_; }
  std::string path(const std::string& name) const { return folder_ + "/" + name; }

  // A new file each time, since an old one may still be mapped.
  std::string put(const std::string& name, std::string_view bytes) const {
    fs::create_directories(fs::path(path(name)).parent_path());
    fs::remove(path(name));
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }

  std::string contents(const std::string& name) const {
    std::ifstream in(path(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(in), {}};
  }

 private:
  std::string folder_;
};

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string f32_bytes(const std::vector<float>& values) { return bytes_of(values); }

// For a contiguous view.
inline std::string bytes_in(const View& v) {
  return {static_cast<const char*>(v.data()), static_cast<size_t>(v.size() * size_of(v.dtype()))};
}

inline std::string framed(const std::string& header, const std::string& data = "") {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

struct Stored {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::string bytes;
};

inline Stored scalar(const std::string& name, float value) { return {name, "F32", {}, f32_bytes({value})}; }

// `metadata` is JSON text. The data starts at `remainder` modulo 8.
inline std::string file_of(const std::vector<Stored>& tensors, const std::string& metadata = "", size_t remainder = 0) {
  std::string header = metadata.empty() ? "" : R"(,"__metadata__":)" + metadata;
  std::string data;
  for (const Stored& each : tensors) {
    std::string shape;
    for (const int64_t size : each.shape) shape += (shape.empty() ? "" : ",") + std::to_string(size);
    header += ",\"" + each.name + R"(":{"dtype":")" + each.dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
              std::to_string(data.size()) + "," + std::to_string(data.size() + each.bytes.size()) + "]}";
    data += each.bytes;
  }
  header = "{" + header.substr(header.empty() ? 0 : 1) + "}";
  while (header.size() % 8 != remainder) header += ' ';
  return framed(header, data);
}

// Failed with this code, and with each of the words in its message.
inline testing::AssertionResult fails(const Status& status, StatusCode code,
                                      std::initializer_list<std::string_view> words) {
  const std::string_view message = status.message();
  if (status.code() != code) {
    return testing::AssertionFailure() << "code " << static_cast<int>(status.code()) << ": " << message;
  }
  for (const std::string_view word : words) {
    if (message.find(word) == std::string_view::npos) {
      return testing::AssertionFailure() << "no '" << word << "' in: " << message;
    }
  }
  return testing::AssertionSuccess();
}

template <class T>
testing::AssertionResult fails(const Result<T>& result, StatusCode code,
                               std::initializer_list<std::string_view> words) {
  return fails(result.status(), code, words);
}

}  // namespace scant::test
