// Turns a fuzzer's input into a folder of files. An input is text, so that seeds can be read and mutations stay sound.
//
// Lines of "===" part it into the target's files, and an empty part is an absent file. A JSON file is its part. A
// safetensors file is one of:
//   !BYTES                 the whole file
//   {HEADER}, a line end   then the data; the length is added
//   a list of lines        "NAME DTYPE SIZE... [=TEXT]" is a tensor filled with TEXT, and "@KEY TEXT" is metadata
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "scant/io/safetensors/header.hpp"

namespace scant::fuzz {

inline void require(bool holds, const char* what, const char* more = "") {
  if (holds) return;
  std::fprintf(stderr, "does not hold: %s %s\n", what, more);
  std::abort();
}

// Takes all up to the first `separator` off `text`.
inline std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + separator.size()));
  return head;
}

inline std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  return json + '"';
}

inline std::string framed(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(data);
}

// Appends the tensor's bytes to `data`, and returns its member of the header.
inline std::string tensor_entry(std::string_view line, std::string& data) {
  std::string_view words = take_until(line, " =");
  const std::string_view name = take_until(words, " ");
  const std::string_view dtype = take_until(words, " ");
  const auto& names = detail::safetensors_dtypes;
  const auto* known = std::find(std::begin(names), std::end(names), dtype);
  int64_t bytes = known == std::end(names) || dtype == "F4" ? 1 : size_of(static_cast<DType>(known - names));
  std::string shape;
  while (!words.empty()) {
    const std::string_view word = take_until(words, " ");
    int64_t size = 0;
    std::from_chars(word.data(), word.data() + word.size(), size);
    bytes = detail::capped_product(bytes, std::max<int64_t>(size, 0));
    shape += (shape.empty() ? "" : ",") + std::to_string(size);
  }
  const auto size = static_cast<std::size_t>(std::min<int64_t>(dtype == "F4" ? (bytes + 1) / 2 : bytes, 1 << 16));
  const std::size_t begin = data.size();
  data.append(line.substr(0, size)).resize(begin + size);
  return json_string(name) + R"(:{"dtype":)" + json_string(dtype) + R"(,"shape":[)" + shape + R"(],"data_offsets":[)" +
         std::to_string(begin) + "," + std::to_string(data.size()) + "]}";
}

inline std::string safetensors_file(std::string_view text) {
  if (text[0] == '!') return std::string(text.substr(1));
  if (text[0] == '{') {
    const std::string_view header = take_until(text, "\n");
    return framed(header, text);
  }
  std::string tensors;
  std::string metadata;
  std::string data;
  while (!text.empty()) {
    std::string_view line = take_until(text, "\n");
    if (line.empty()) continue;
    if (line[0] == '@') {
      metadata += (metadata.empty() ? "" : ",") + json_string(take_until(line, " ").substr(1));
      metadata += ":" + json_string(line);
    } else {
      tensors += tensor_entry(line, data) + ",";
    }
  }
  return framed("{" + tensors + R"("__metadata__":{)" + metadata + "}}", data);
}

// `folder` ends in a slash. No name comes from the input.
inline void fill_folder(const std::string& folder, const std::vector<const char*>& files, std::string_view input) {
  for (const char* name : files) {
    const std::string path = folder + name;
    const std::string_view part = take_until(input, "===\n");
    ::unlink(path.c_str());
    if (part.empty()) continue;
    const std::string bytes = detail::ends_with(path, ".json") ? std::string(part) : safetensors_file(part);
    detail::os::File file;
    const auto size = static_cast<int64_t>(bytes.size());
    int64_t written = 0;
    require(!file.create(path, nullptr, {}) && !file.write(bytes.data(), size, written) && written == size, "wrote",
            name);
  }
}

}  // namespace scant::fuzz
