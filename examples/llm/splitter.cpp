#include "splitter.hpp"

#include <pcre2.h>
#ifdef SCANT_LLM_UTF8PROC
#include <utf8proc.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace llm {
namespace {

// Spells out \s and \S, since PCRE2's also take U+180E, which Unicode no longer counts as white space.
std::string with_unicode_spaces(std::string_view pattern) {
  const std::string white = R"(\t-\r\x{85}\p{Z})";
  std::string spelled;
  for (bool in_class = false; !pattern.empty();) {
    const std::string_view next = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    in_class = next == "[" || (in_class && next != "]");
    if (next == "\\s") {
      spelled += in_class ? white : "[" + white + "]";
    } else {
      spelled += next == "\\S" && !in_class ? "[^" + white + "]" : std::string(next);
    }
    pattern.remove_prefix(next.size());
  }
  return spelled;
}

std::string in_nfc(std::string_view text) {
#ifdef SCANT_LLM_UTF8PROC
  utf8proc_uint8_t* made = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                             static_cast<utf8proc_ssize_t>(text.size()), &made, UTF8PROC_COMPOSE);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(made, std::free);
  if (size < 0) throw std::runtime_error(utf8proc_errmsg(size));
  return {made, made + size};
#else
  if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; })) return std::string(text);
  throw std::runtime_error(
      "this tokenizer normalizes text that is not ASCII; build again with libutf8proc-dev installed");
#endif
}

}  // namespace

class Splitter::Pattern {
 public:
  explicit Pattern(const std::string& given) {
    const std::string pattern = with_unicode_spaces(given);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(units(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr));
    if (!code_ || !match_) throw std::invalid_argument("PCRE2 cannot compile the pattern " + given);
  }

  std::size_t first_bad_byte(std::string_view text) {
    const int code = text.empty() ? 0 : pcre2_match(code_.get(), units(text), text.size(), 0, 0, match_.get(), nullptr);
    const bool bad = code <= PCRE2_ERROR_UTF8_ERR1 && code >= PCRE2_ERROR_UTF8_ERR21;
    return bad ? pcre2_get_startchar(match_.get()) : std::string_view::npos;
  }

  // The bounds of the next match. Both are the text's size if there is none.
  std::pair<std::size_t, std::size_t> find(std::string_view text, std::size_t from) {
    const int code = pcre2_match(code_.get(), units(text), text.size(), from, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                                 match_.get(), nullptr);
    if (code == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
    if (code < 0) throw std::runtime_error("PCRE2 failed to find a word, with error " + std::to_string(code));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
    return {bounds[0], bounds[1]};
  }

 private:
  static PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match_{pcre2_match_data_create(1, nullptr),
                                                                        pcre2_match_data_free};
};

Splitter::Splitter(const nlohmann::json& file) {
  const nlohmann::json normalizer = file.value("normalizer", nlohmann::json());
  wants_nfc_ = !normalizer.is_null() && !normalizer.value("normalizers", nlohmann::json(1)).empty();
  if (wants_nfc_ && normalizer.at("type") != "NFC") throw std::invalid_argument("its normalizer must be NFC or none");
  const nlohmann::json& all = file.at("pre_tokenizer");
  const nlohmann::json steps = all.value("pretokenizers", nlohmann::json::array({all}));
  if (steps.empty() || steps.back().at("type") != "ByteLevel" || steps.back().value("add_prefix_space", false))
    throw std::invalid_argument("its pre_tokenizer must end in ByteLevel, with no added space");
  const auto add = [&](const std::string& pattern) { steps_.push_back(std::make_shared<Pattern>(pattern)); };
  for (const nlohmann::json& step : steps) {
    if (&step == &steps.back()) {
      if (step.value("use_regex", true))
        add(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
    } else if (step.at("type") == "Digits") {
      add(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
    } else if (step.at("type") == "Split" && step.at("behavior") == "Isolated") {
      add(step.at("pattern").at("Regex"));
    } else {
      throw std::invalid_argument("its pre_tokenizer may have only Digits and Split, with Isolated, before ByteLevel");
    }
  }
}

std::size_t Splitter::first_bad_byte(std::string_view text) { return Pattern("").first_bad_byte(text); }

void Splitter::split(std::string_view text, const Visit& visit) const {
  wants_nfc_ && !text.empty() ? split_from(0, in_nfc(text), visit) : split_from(0, text, visit);
}

// Each match, and what lies between two, goes on to the next step.
void Splitter::split_from(std::size_t step, std::string_view text, const Visit& visit) const {
  if (text.empty()) return;
  if (step == steps_.size()) return visit(text);
  for (std::size_t done = 0; done < text.size();) {
    const auto [begin, end] = steps_[step]->find(text, done);
    split_from(step + 1, text.substr(done, begin - done), visit);
    split_from(step + 1, text.substr(begin, end - begin), visit);
    done = end;
  }
}

}  // namespace llm
