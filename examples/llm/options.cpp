#include "options.hpp"

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace llm {
namespace {

struct CommandFlags {
  const char* name;
  Command command;
  const char* flags;
};

constexpr CommandFlags command_flags[] = {
    {"generate", Command::generate, "--prompt --text --ask --tokens --temperature --top-k --seed"},
    {"perplexity", Command::perplexity, "--prompt --text --ids --tokens --context"},
    {"speed", Command::speed, "--prompt-tokens --tokens"},
    {"logits", Command::logits, "--prompt --text --ids"},
    {"tokenize", Command::tokenize, "--prompt --text"},
};
// For all commands but tokenize.
constexpr const char* model_flags =
    " --format --table-format --cache --activations --adapter --strength --batch --threads";

std::vector<std::string> items_of(const std::string& list) {
  std::vector<std::string> items;
  for (std::size_t begin = 0; begin <= list.size(); begin += items.back().size() + 1)
    items.push_back(list.substr(begin, list.find(',', begin) - begin));
  return items;
}

bool has_word(const std::string& words, const std::string& word) {
  return word.find(' ') == std::string::npos && (" " + words + " ").find(" " + word + " ") != std::string::npos;
}

std::string format_names() {
  std::string names;
  for (const Format& format : formats) names += (names.empty() ? "" : " ") + std::string(format.name);
  return names;
}

Format parse_format(const std::string& flag, const std::string& name) {
  for (const Format& each : formats) {
    if (name == each.name) return each;
  }
  throw UsageError(flag + " has \"" + name + "\", but the formats are: " + format_names());
}

std::vector<Format> parse_formats(const std::string& list) {
  if (list == "all") return {std::begin(formats), std::end(formats)};
  std::vector<Format> chosen;
  for (const std::string& name : items_of(list)) chosen.push_back(parse_format("--format", name));
  return chosen;
}

double parse_number(const std::string& flag, const std::string& value, int64_t min, int64_t max, bool whole) {
  char* end = nullptr;
  const double parsed =
      whole ? static_cast<double>(std::strtoll(value.c_str(), &end, 10)) : std::strtod(value.c_str(), &end);
  if (!value.empty() && *end == '\0' && parsed >= static_cast<double>(min) && parsed <= static_cast<double>(max))
    return parsed;
  throw UsageError(flag + " is \"" + value + "\", but must be a " + (whole ? "whole " : "") + "number from " +
                   std::to_string(min) + " to " + std::to_string(max));
}

void set_flag(Options& options, const std::string& flag, const std::string& value) {
  const auto number = [&](int64_t min, int64_t max) { return parse_number(flag, value, min, max, false); };
  const auto whole = [&](int64_t min, int64_t max) {
    return static_cast<int64_t>(parse_number(flag, value, min, max, true));
  };
  const auto one_of = [&](const std::string& words) {
    if (has_word(words, value)) return std::string_view(value);
    throw UsageError(flag + " is \"" + value + "\", but must be one of: " + words);
  };
  if (value.empty() && (flag == "--text" || flag == "--adapter"))
    throw UsageError(flag + " is empty, but must be a path");
  if (flag == "--prompt") options.prompt = value;
  if (flag == "--text") options.text_file = value;
  if (flag == "--ask") options.question = value;
  for (const std::string& id : flag == "--ids" ? items_of(value) : std::vector<std::string>())
    options.ids.push_back(static_cast<int32_t>(parse_number("an id of --ids", id, 0, INT32_MAX, true)));
  if (flag == "--context") options.context = whole(1, INT32_MAX);
  if (flag == "--prompt-tokens") options.prompt_tokens = whole(1, INT32_MAX);
  if (flag == "--tokens") options.tokens = whole(1, INT32_MAX);
  if (flag == "--temperature") options.sampling.temperature = number(0, 100);
  if (flag == "--top-k") options.sampling.top_k = whole(1, INT32_MAX);
  if (flag == "--seed") options.sampling.seed = static_cast<uint64_t>(whole(0, UINT32_MAX));
  if (flag == "--format") options.formats = parse_formats(value);
  if (flag == "--table-format") options.source.table_format = parse_format(flag, value);
  if (flag == "--cache") options.cache = *scant::parse<scant::DType>(one_of("f32 f16 bf16 e4m3 e5m2"));
  if (flag == "--activations") options.activations = *scant::parse<scant::Activations>(one_of("automatic int8"));
  if (flag == "--adapter") options.source.adapter = value;
  if (flag == "--strength") options.source.strength = static_cast<float>(number(-100, 100));
  if (flag == "--batch") options.batch = whole(1, INT32_MAX);
  if (flag == "--threads") options.threads = static_cast<int>(whole(1, 1024));
}

void check_together(const Options& options, const std::string& command, const std::string& given) {
  const bool tabulates = options.command == Command::perplexity || options.command == Command::speed;
  const bool needs_text = options.command != Command::generate && options.command != Command::speed;
  if (options.source.folder.empty()) throw UsageError(command + " needs the model's folder");
  int texts = 0;
  for (const char* flag : {"--prompt", "--text", "--ask", "--ids"}) texts += has_word(given, flag) ? 1 : 0;
  if (texts > 1) throw UsageError("give only one of --prompt, --text, --ask and --ids");
  if (needs_text && texts == 0) throw UsageError(command + " needs --text or --prompt");
  if (!tabulates && options.formats.size() != 1) throw UsageError(command + " takes only one format");
  if (has_word(given, "--strength") && options.source.adapter.empty()) throw UsageError("--strength needs --adapter");
}

}  // namespace

std::string usage() {
  return R"(usage: scant_llm COMMAND FOLDER [FLAGS]
FOLDER holds the config.json, tokenizer.json and safetensors files of a GPT-2, Llama, Qwen3, Qwen3-MoE or gpt-oss.

commands:
  generate     continues the text
  perplexity   prints each format's size, and its perplexity on the text
  speed        prints each format's size, and its tokens a second
  logits       writes a row of raw f32 for each token of the text
  tokenize     prints the ids of the text's tokens

flags:
  --prompt TEXT        the text
  --text FILE          the text, from a UTF-8 file
  --ids 1,2,3          its tokens, for logits and perplexity, which then need no tokenizer
  --ask TEXT           a question for generate to answer, with a model that chats in ChatML
  --format NAME        default: original; perplexity and speed also take NAME,NAME,... or all
  --table-format NAME  that of the embeddings and the output layer (default: gptq8 in a quantized model, but
                       f16 in GPT-2)
  --cache DTYPE        f32, f16, bf16, e4m3 or e5m2 (default: f32 with the format original, and else f16)
  --activations int8   speeds up prompts, with quantized weights (default: automatic)
  --adapter PATH       a PEFT adapter's folder
  --strength X         the adapter's (default: 1)
  --tokens N           the most to generate (default: 64), or to score (default: all)
  --context N          perplexity starts afresh after so many tokens (default: the model's, up to 2048)
  --prompt-tokens N    the length of the prompt that speed times (default: 128)
  --temperature X      0 always takes the likeliest token (default: 0.8)
  --top-k N            samples from the N likeliest tokens (default: 40)
  --seed N             default: 0
  --batch N            the most tokens in one pass (default: 256; 128 below a width of 1024; 512 with experts)
  --threads N          default: one for each CPU

formats:
  )" + format_names() +
         "\n";
}

Options parse_options(const std::vector<std::string>& arguments) {
  if (!arguments.empty() && has_word("-h --help", arguments[0])) return {};
  const std::string name = arguments.empty() ? "" : arguments[0];
  const CommandFlags* command = std::find_if(std::begin(command_flags), std::end(command_flags),
                                             [&](const CommandFlags& each) { return name == each.name; });
  if (command == std::end(command_flags)) {
    throw UsageError("the command is \"" + name + "\", but must be generate, perplexity, speed, logits or tokenize");
  }
  Options options;
  options.command = command->command;
  options.formats = {formats[0]};
  const std::string flags = command->flags + std::string(options.command != Command::tokenize ? model_flags : "");
  std::string given;
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (has_word("-h --help", word)) return {};
    if (word[0] != '-') {
      if (!options.source.folder.empty())
        throw UsageError("\"" + word + "\" follows the model's folder, but is no flag");
      options.source.folder = word;
      continue;
    }
    const std::string flag = word.substr(0, word.find('='));
    if (!has_word(flags, flag)) throw UsageError(name + " has no flag " + flag + "; it takes " + flags);
    if (has_word(given, flag)) throw UsageError(flag + " is given twice");
    if (flag == word && ++i == arguments.size()) throw UsageError(flag + " needs a value");
    set_flag(options, flag, flag == word ? arguments[i] : word.substr(flag.size() + 1));
    given += " " + flag;
  }
  check_together(options, name, given);
  return options;
}

}  // namespace llm
