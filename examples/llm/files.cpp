#include "files.hpp"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace llm {

std::string read_text(const std::string& path) {
  constexpr std::size_t max_bytes = 256 << 20;
  const auto close = [](std::FILE* opened) { std::fclose(opened); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (!file) throw std::runtime_error(path + ": " + std::strerror(errno));
  std::string text;
  char chunk[1 << 16];
  while (const std::size_t got = std::fread(chunk, 1, sizeof chunk, file.get())) {
    if (text.size() + got > max_bytes) throw std::runtime_error(path + ": it is longer than the limit of 256 MiB");
    text.append(chunk, got);
  }
  if (std::ferror(file.get()) != 0) throw std::runtime_error(path + ": " + std::strerror(errno));
  if (text.compare(0, 2, "\xFF\xFE") == 0 || text.compare(0, 2, "\xFE\xFF") == 0) {
    throw std::runtime_error(path + ": it is UTF-16, but must be UTF-8");
  }
  std::size_t kept = 0;
  for (std::size_t i = text.compare(0, 3, "\xEF\xBB\xBF") == 0 ? 3 : 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

nlohmann::json read_json(const std::string& path) try {
  nlohmann::json value = nlohmann::json::parse(read_text(path));
  if (!value.is_object()) throw std::runtime_error(path + ": it must hold a JSON object");
  return value;
} catch (const nlohmann::json::exception& error) {
  throw std::runtime_error(path + ": it is not JSON: " + error.what());
}

}  // namespace llm
