#include "commands.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <numeric>

#include "files.hpp"
#include "rows.hpp"
#include "sequence.hpp"
#include "tokenizer.hpp"

namespace llm {
namespace {

using Tokens = std::vector<int32_t>;

constexpr int64_t default_new_tokens = 64;

int64_t count_of(const Tokens& tokens) { return static_cast<int64_t>(tokens.size()); }
double mebibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }
double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw std::runtime_error("cannot write to standard output");
}

Config config_of(const Options& options) { return read_config(options.source.folder + "/config.json"); }
Tokenizer tokenizer_of(const Options& options) { return Tokenizer(options.source.folder + "/tokenizer.json"); }

Tokens tokens_of(const Options& options, const Tokenizer& tokenizer) {
  if (options.question) return tokenizer.encode_question(*options.question, "--ask");
  if (options.text_file) return tokenizer.encode(read_text(*options.text_file), *options.text_file);
  return tokenizer.encode(options.prompt.value_or(""), "--prompt");
}

Tokens tokens_of(const Options& options) {
  return options.ids.empty() ? tokens_of(options, tokenizer_of(options)) : options.ids;
}

RunOptions run_options(const Options& options, const Config& config, const Format& format) {
  const bool is_original = std::holds_alternative<AsStored>(format.encoding);
  // Experts need many tokens to fill their tiles. Beside a narrow model's weights, a large batch's activations count.
  const int64_t batch = config.experts != 0 ? 512 : (config.width < 1024 ? 128 : 256);
  return {options.batch.value_or(batch), options.cache.value_or(is_original ? scant::DType::f32 : scant::DType::f16),
          options.activations};
}

void check_tokens(const Tokens& tokens, const Config& config, int64_t min, int64_t max) {
  if (count_of(tokens) < min || count_of(tokens) > max) {
    const bool few = count_of(tokens) < min;
    throw std::runtime_error(
        "the text has " + std::to_string(tokens.size()) + " token(s), but must have at " +
        (few ? "least " + std::to_string(min) : "most " + std::to_string(max) + " to fit the model's context"));
  }
  if (const int32_t top = *std::max_element(tokens.begin(), tokens.end()); top >= config.vocabulary) {
    throw std::runtime_error("the text has token " + std::to_string(top) + ", but the model's vocab_size is " +
                             std::to_string(config.vocabulary) + "; is the tokenizer its own?");
  }
}

int64_t at_most(const std::string& flag, std::optional<int64_t> given, int64_t fallback, int64_t room) {
  if (given.value_or(0) <= room) return given.value_or(std::min(fallback, room));
  throw UsageError(flag + " is " + std::to_string(given.value_or(0)) + ", but the model's context has room for " +
                   std::to_string(room));
}

void generate(const Options& options) {
  const Config config = config_of(options);
  const Tokenizer tokenizer = tokenizer_of(options);
  const Tokens given = tokens_of(options, tokenizer);
  // In training, that token came before each text.
  const Tokens prompt = given.empty() && !config.ends.empty() ? Tokens{config.ends[0]} : given;
  check_tokens(prompt, config, 1, config.positions);
  // The last token never enters the model, so it needs no position.
  const int64_t wanted =
      at_most("--tokens", options.tokens, default_new_tokens, config.positions - count_of(prompt) + 1);
  Cpu cpu(options.threads);
  const Model model = load_model(cpu.context(), options.source, config, options.formats[0]);
  Sequence sequence(cpu, model, count_of(prompt) + wanted - 1, run_options(options, config, options.formats[0]));
  Sampler sampler(options.sampling, config.vocabulary);
  const auto print = [&](int32_t token) {
    for (const char byte : tokenizer.decode(token)) std::putchar(byte);
    flush_output();
  };

  int32_t token = sampler.pick(sequence.append(prompt));
  for (const int32_t each : options.question ? Tokens() : given) print(each);
  const double start = now();
  int64_t steps = 0;
  for (; std::count(config.ends.begin(), config.ends.end(), token) == 0; ++steps) {
    print(token);
    if (steps + 1 == wanted) break;
    token = sampler.pick(sequence.step(&token, 1, 1));
  }
  const double seconds = now() - start;
  std::putchar('\n');
  flush_output();
  std::fprintf(stderr, "%s: %.1f MiB", options.formats[0].name, mebibytes(model.bytes));
  if (steps > 0) std::fprintf(stderr, ", %.1f tokens/s", static_cast<double>(steps) / seconds);
  std::fputc('\n', stderr);
}

// Each token but the first is scored once. The context starts afresh whenever it is full.
double perplexity_of(Cpu& cpu, const Model& model, const Tokens& tokens, int64_t positions, const RunOptions& options) {
  const int64_t vocabulary = model.config.vocabulary;
  const int64_t scored = count_of(tokens) - 1;
  Sequence sequence(cpu, model, std::min(positions, scored), options);
  std::vector<double> surprises(tokens.size() - 1);
  for (int64_t at = 0; at < scored;) {
    if (at % positions == 0) sequence.clear();
    const int64_t count = std::min({sequence.batch(), scored - at, positions - at % positions});
    const float* logits = sequence.step(tokens.data() + at, count, count);
    cpu.for_each(count, [&](int64_t row) {
      const auto i = static_cast<std::size_t>(at + row);
      surprises[i] = log_sum_exp(logits + row * vocabulary, vocabulary) - logits[row * vocabulary + tokens[i + 1]];
    });
    at += count;
  }
  return std::exp(std::accumulate(surprises.begin(), surprises.end(), 0.0) / static_cast<double>(scored));
}

void print_perplexity(const Options& options) {
  const Config config = config_of(options);
  Tokens tokens = tokens_of(options);
  tokens.resize(std::min(tokens.size(), static_cast<std::size_t>(options.tokens.value_or(INT32_MAX)) + 1));
  check_tokens(tokens, config, 2, INT64_MAX);
  const int64_t context = at_most("--context", options.context, 2048, config.positions);
  Cpu cpu(options.threads);
  for (const Format& format : options.formats) {
    const Model model = load_model(cpu.context(), options.source, config, format);
    if (&format == options.formats.data()) {
      std::printf("%zu tokens scored\n%-12s %8s %12s %10s\n", tokens.size() - 1, "format", "MiB", "perplexity",
                  "tokens/s");
      flush_output();
    }
    const double start = now();
    const double perplexity = perplexity_of(cpu, model, tokens, context, run_options(options, config, format));
    std::printf("%-12s %8.1f %12.3f %10.0f\n", format.name, mebibytes(model.bytes), perplexity,
                static_cast<double>(tokens.size() - 1) / (now() - start));
    flush_output();
  }
}

// The fastest of three prompts, or of as many as start within 5 s, since the first also brings the weights into memory.
// Then the median step.
void print_speed(const Options& options) {
  const Config config = config_of(options);
  Tokens prompt(static_cast<std::size_t>(at_most("--prompt-tokens", options.prompt_tokens,
                                                 std::min<int64_t>(config.positions / 2, 128), config.positions - 1)));
  for (int32_t& token : prompt) token = static_cast<int32_t>((&token - prompt.data()) % config.vocabulary);
  const int64_t steps = at_most("--tokens", options.tokens, default_new_tokens, config.positions - count_of(prompt));
  Cpu cpu(options.threads);
  for (const Format& format : options.formats) {
    const Model model = load_model(cpu.context(), options.source, config, format);
    if (&format == options.formats.data()) {
      std::printf("a prompt of %zu tokens and %d more, on %d thread(s) with %s\n%-12s %8s %16s %20s %10s\n",
                  prompt.size(), static_cast<int>(steps), cpu.context().threads(), Cpu::isa(), "format", "MiB",
                  "prompt tokens/s", "generated tokens/s", "cache MiB");
    }
    Sequence sequence(cpu, model, count_of(prompt) + steps, run_options(options, config, format));
    Sampler sampler(options.sampling, config.vocabulary);
    double prompt_seconds = HUGE_VAL;
    int32_t token = 0;
    for (int run = 0; run == 0 || (run < 3 && run * prompt_seconds < 5); ++run) {
      sequence.clear();
      const double start = now();
      token = sampler.pick(sequence.append(prompt));
      prompt_seconds = std::min(prompt_seconds, now() - start);
    }
    std::vector<double> step_seconds(static_cast<std::size_t>(steps));
    for (double& seconds : step_seconds) {
      const double start = now();
      token = sampler.pick(sequence.step(&token, 1, 1));
      seconds = now() - start;
    }
    std::sort(step_seconds.begin(), step_seconds.end());
    std::printf("%-12s %8.1f %16.1f %20.2f %10.1f\n", format.name, mebibytes(model.bytes),
                static_cast<double>(prompt.size()) / prompt_seconds, 1 / step_seconds[step_seconds.size() / 2],
                mebibytes(sequence.cache_bytes()));
    flush_output();
  }
}

void write_logits(const Options& options) {
  if (isatty(STDOUT_FILENO) != 0) throw UsageError("logits writes raw f32, so send its output to a file or a pipe");
  const Config config = config_of(options);
  const Tokens tokens = tokens_of(options);
  check_tokens(tokens, config, 1, config.positions);
  Cpu cpu(options.threads);
  const Model model = load_model(cpu.context(), options.source, config, options.formats[0]);
  Sequence sequence(cpu, model, count_of(tokens), run_options(options, config, options.formats[0]));
  for (int64_t at = 0; at < count_of(tokens); at += sequence.batch()) {
    const int64_t count = std::min(sequence.batch(), count_of(tokens) - at);
    const float* logits = sequence.step(tokens.data() + at, count, count);
    std::fwrite(logits, sizeof(float), static_cast<std::size_t>(count * config.vocabulary), stdout);
  }
}

void print_tokens(const Options& options) {
  for (const int32_t token : tokens_of(options)) std::printf("%d\n", token);
}

}  // namespace

void run_command(const Options& options) {
  const std::string& folder = options.source.folder;
  if (options.command != Command::help && !std::filesystem::is_directory(folder)) {
    throw std::runtime_error(folder + " is not a folder; give the one with the model's config.json and weights");
  }
  switch (options.command) {
    case Command::help: std::fputs(usage().c_str(), stdout); break;
    case Command::generate: generate(options); break;
    case Command::perplexity: print_perplexity(options); break;
    case Command::speed: print_speed(options); break;
    case Command::logits: write_logits(options); break;
    case Command::tokenize: print_tokens(options); break;
  }
  flush_output();
}

}  // namespace llm
