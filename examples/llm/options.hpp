// The command line.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "load.hpp"
#include "sampler.hpp"

namespace llm {

enum class Command { help, generate, perplexity, speed, logits, tokenize };

struct Options {
  Command command = Command::help;
  Source source;
  std::vector<Format> formats;
  std::optional<std::string> prompt;
  std::optional<std::string> text_file;
  std::optional<std::string> question;
  std::vector<int32_t> ids;
  std::optional<int64_t> tokens;
  std::optional<int64_t> context;
  std::optional<int64_t> prompt_tokens;
  Sampling sampling;
  std::optional<int64_t> batch;
  std::optional<scant::DType> cache;
  scant::Activations activations = scant::Activations::automatic;
  int threads = 0;
};

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string usage();
Options parse_options(const std::vector<std::string>& arguments);

}  // namespace llm
