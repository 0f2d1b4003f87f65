// What happens to a text before BPE: it is normalized, and cut into the words that no token crosses.
#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace llm {

class Splitter {
 public:
  using Visit = std::function<void(std::string_view word)>;

  // From a whole tokenizer.json.
  explicit Splitter(const nlohmann::json& file);

  // npos if all of the text is UTF-8.
  static std::size_t first_bad_byte(std::string_view text);
  // The text must be UTF-8.
  void split(std::string_view text, const Visit& visit) const;

 private:
  class Pattern;

  void split_from(std::size_t step, std::string_view text, const Visit& visit) const;

  bool wants_nfc_ = false;
  std::vector<std::shared_ptr<Pattern>> steps_;
};

}  // namespace llm
