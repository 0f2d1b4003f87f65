// A byte-level BPE, from a tokenizer.json.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "splitter.hpp"

namespace llm {

class Tokenizer {
 public:
  explicit Tokenizer(const std::string& path);

  // `origin` names the text in the refusal of one that is not UTF-8.
  std::vector<int32_t> encode(std::string_view text, const std::string& origin) const;
  // A user's turn in ChatML, and the start of the answer. Nothing in the question counts as a special token.
  std::vector<int32_t> encode_question(std::string_view text, const std::string& origin) const;
  // The token's bytes, which may be part of a character. An id that the tokenizer lacks has none.
  std::string_view decode(int32_t id) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t result;
  };

  void read_vocabulary(const nlohmann::json& vocabulary, bool takes_whole_words);
  void read_merges(const nlohmann::json& merges, const nlohmann::json& vocabulary);
  void read_added(const nlohmann::json& token);
  void read_prefix(const nlohmann::json& processor);
  void encode_plain(std::string_view text, std::vector<int32_t>& ids) const;
  const Merge* merge_of(int32_t left, int32_t right) const;
  void encode_word(std::string_view word, std::vector<int32_t>& ids) const;

  std::optional<Splitter> splitter_;
  std::vector<int32_t> prefix_;  // what each text begins with
  std::unordered_map<int32_t, std::string> bytes_;
  std::unordered_map<std::string, int32_t> ids_;  // of single bytes, and of all tokens if words need no merges
  std::unordered_map<uint64_t, Merge> merges_;
  std::vector<int32_t> added_;  // tokens such as <|endoftext|>, which are found in the text before it is cut into words
};

}  // namespace llm
