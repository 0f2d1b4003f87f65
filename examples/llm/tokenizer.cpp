#include "tokenizer.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <nlohmann/json.hpp>
#include <queue>
#include <stdexcept>

#include "files.hpp"

namespace llm {
namespace {

// The vocabulary spells each byte as a visible character: itself if it is one, and else the next from U+0100 on.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  unsigned spare = 0x100;
  for (unsigned byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const unsigned point = visible ? byte : spare++;
    if (point >= 0x80) spellings[byte] += static_cast<char>(0xC0 | point >> 6);
    spellings[byte] += static_cast<char>(point < 0x80 ? point : 0x80 | (point & 0x3F));
  }
  return spellings;
}

int32_t checked_id(const nlohmann::json& id) {
  if (id.is_number_integer() && id >= 0 && id <= INT32_MAX) return id.get<int32_t>();
  throw std::invalid_argument("a token's id is not a whole number from 0 to 2147483647");
}

int32_t id_in(const nlohmann::json& vocabulary, const std::string& token) {
  const auto found = vocabulary.find(token);
  if (found == vocabulary.end()) throw std::invalid_argument("the vocabulary lacks the token \"" + token + "\"");
  return checked_id(*found);
}

uint64_t pair_key(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

void check_utf8(std::string_view text, const std::string& origin) {
  if (const std::size_t bad = Splitter::first_bad_byte(text); bad != std::string_view::npos)
    throw std::runtime_error(origin + ": the text must be UTF-8, but is not at byte " + std::to_string(bad));
}

}  // namespace

Tokenizer::Tokenizer(const std::string& path) {
  const nlohmann::json file = read_json(path);
  try {
    splitter_.emplace(file);
    const nlohmann::json& model = file.at("model");
    read_vocabulary(model.at("vocab"), model.value("ignore_merges", false));
    read_merges(model.at("merges"), model.at("vocab"));
    for (const nlohmann::json& token : file.at("added_tokens")) read_added(token);
    read_prefix(file.value("post_processor", nlohmann::json()));
  } catch (const std::exception& error) {
    throw std::runtime_error(path + ": this is not a byte-level BPE that scant_llm can run: " + error.what());
  }
}

void Tokenizer::read_vocabulary(const nlohmann::json& vocabulary, bool takes_whole_words) {
  const std::array<std::string, 256> spellings = byte_spellings();
  std::unordered_map<std::string_view, char> byte_of;
  for (std::size_t byte = 0; byte < 256; ++byte) byte_of[spellings[byte]] = static_cast<char>(byte);
  for (auto item = vocabulary.begin(); item != vocabulary.end(); ++item) {
    std::string& bytes = bytes_[checked_id(item.value())];
    for (std::string_view rest = item.key(); !rest.empty();) {
      const std::string_view letter = rest.substr(0, static_cast<unsigned char>(rest[0]) < 0x80 ? 1 : 2);
      const auto found = byte_of.find(letter);
      bytes += found != byte_of.end() ? std::string_view(&found->second, 1) : letter;
      rest.remove_prefix(letter.size());
    }
    if (takes_whole_words || bytes.size() == 1) ids_[bytes] = checked_id(item.value());
  }
}

void Tokenizer::read_merges(const nlohmann::json& merges, const nlohmann::json& vocabulary) {
  int32_t rank = 0;
  for (const nlohmann::json& merge : merges) {
    // Older files have "left right", and newer ones a pair.
    const std::string both = merge.is_array() ? merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>()
                                              : merge.get<std::string>();
    const std::size_t space = both.find(' ');
    if (space == std::string::npos) throw std::invalid_argument("the merge \"" + both + "\" is not of two tokens");
    const std::string left = both.substr(0, space);
    const std::string right = both.substr(space + 1);
    merges_[pair_key(id_in(vocabulary, left), id_in(vocabulary, right))] = {rank++, id_in(vocabulary, left + right)};
  }
}

void Tokenizer::read_added(const nlohmann::json& token) {
  const auto content = token.at("content").get<std::string>();
  if (content.empty() || token.value("lstrip", false) || token.value("rstrip", false) ||
      token.value("single_word", false)) {
    throw std::invalid_argument("the added token \"" + content + "\" is empty or sets lstrip, rstrip or single_word");
  }
  added_.push_back(checked_id(token.at("id")));
  bytes_[added_.back()] = content;
}

void Tokenizer::read_prefix(const nlohmann::json& processor) {
  if (processor.is_null() || processor.at("type") == "ByteLevel") return;
  if (processor.at("type") == "Sequence") {
    for (const nlohmann::json& each : processor.at("processors")) read_prefix(each);
    return;
  }
  const nlohmann::json& parts = processor.at("single");
  if (parts.empty() || !parts.back().contains("Sequence"))
    throw std::invalid_argument("its post_processor adds tokens after a text");
  for (std::size_t i = 0; i + 1 < parts.size(); ++i) {
    for (const nlohmann::json& id :
         processor.at("special_tokens").at(parts[i].at("SpecialToken").at("id").get<std::string>()).at("ids"))
      prefix_.push_back(checked_id(id));
  }
}

void Tokenizer::encode_plain(std::string_view text, std::vector<int32_t>& ids) const {
  splitter_->split(text, [&](std::string_view word) { encode_word(word, ids); });
}

std::vector<int32_t> Tokenizer::encode_question(std::string_view text, const std::string& origin) const {
  check_utf8(text, origin);
  std::vector<int32_t> ids = prefix_;
  const auto add = [&](std::string_view marker, const std::string& after) {
    const auto found = std::find_if(added_.begin(), added_.end(), [&](int32_t id) { return decode(id) == marker; });
    if (found == added_.end())
      throw std::runtime_error(origin +
                               " needs a model that chats in ChatML; give this one's own template to --prompt");
    ids.push_back(*found);
    encode_plain(after, ids);
  };
  add("<|im_start|>", "user\n" + std::string(text));
  add("<|im_end|>", "\n");
  add("<|im_start|>", "assistant\n");
  return ids;
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, const std::string& origin) const {
  check_utf8(text, origin);
  std::vector<int32_t> ids = prefix_;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    int32_t longest = -1;
    for (const int32_t id : added_) {
      const std::string_view token = decode(id);
      if (text.substr(at, token.size()) == token && token.size() > decode(longest).size()) longest = id;
    }
    if (longest < 0) continue;
    encode_plain(text.substr(done, at - done), ids);
    ids.push_back(longest);
    done = at + decode(longest).size();
  }
  encode_plain(text.substr(done), ids);
  return ids;
}

std::string_view Tokenizer::decode(int32_t id) const {
  const auto found = bytes_.find(id);
  return found != bytes_.end() ? found->second : std::string_view();
}

const Tokenizer::Merge* Tokenizer::merge_of(int32_t left, int32_t right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found != merges_.end() ? &found->second : nullptr;
}

// Joins neighbours, by rank and then from the left. A queue keeps a very long word from taking quadratic time.
void Tokenizer::encode_word(std::string_view word, std::vector<int32_t>& ids) const {
  if (const auto whole = ids_.find(std::string(word)); whole != ids_.end()) return ids.push_back(whole->second);
  struct Part {
    int32_t id;  // -1 once it is joined to the one before, and at both ends
    std::size_t before;
    std::size_t after;
  };
  std::vector<Part> parts{{-1, 0, 1}};
  for (const char byte : word) {
    const auto found = ids_.find(std::string(1, byte));
    if (found == ids_.end())
      throw std::runtime_error("the text has the byte " + std::to_string(static_cast<unsigned char>(byte)) +
                               ", for which the tokenizer has no token");
    parts.push_back({found->second, parts.size() - 1, parts.size() + 1});
  }
  parts.push_back({-1, parts.size() - 1, 0});

  using Candidate = std::pair<int32_t, std::size_t>;  // a rank, and the left part
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](std::size_t left) { return merge_of(parts[left].id, parts[parts[left].after].id); };
  const auto offer = [&](std::size_t left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left);
  };
  for (std::size_t i = 1; i < word.size(); ++i) offer(i);
  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // one of the two has changed since
    Part& right = parts[parts[left].after];
    parts[left] = {merge->result, parts[left].before, right.after};
    parts[right.after].before = left;
    right.id = -1;
    offer(parts[left].before);
    offer(left);
  }
  for (const Part& part : parts) {
    if (part.id >= 0) ids.push_back(part.id);
  }
}

}  // namespace llm
