#include "rope.hpp"

#include <cmath>

namespace llm {
namespace {

constexpr double full_turn = 6.283185307179586;

Keys rope_keys(const Keys& file, Family family) {
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (!file.has(key)) continue;
    if (!file.object[key].is_object()) throw file.refusal(key, "an object");
    return {file.place + key + ".", file.object[key]};
  }
  if (family != Family::gpt_oss) return {file.place, nlohmann::json::object()};
  return {file.place,
          {{"rope_type", "yarn"}, {"factor", 32}, {"truncate", false}, {"original_max_position_embeddings", 4096}}};
}

}  // namespace

// A model is stretched to a longer context by slowing some of its channels by `factor`. The methods differ in which.
Rope read_rope(const Keys& file, const Config& config) {
  enum Method : std::size_t { plain, linear, llama3, yarn };
  const Keys keys = rope_keys(file, config.family);
  const std::size_t method =
      keys.one_of(keys.has("rope_type") ? "rope_type" : "type", {"default", "linear", "llama3", "yarn"});
  for (const Keys* each : {&file, &keys}) each->one_of("partial_rotary_factor", {1});
  file.one_of("rope_interleaved", {false});
  for (const char* key : {"mscale", "mscale_all_dim", "full_attention", "sliding_attention"})
    keys.one_of(key, {nullptr});

  const double theta =
      keys.positive("rope_theta", file.positive("rope_theta", config.family == Family::gpt_oss ? 15e4 : 1e4));
  const double factor = method == plain ? 1 : keys.positive("factor");
  const char* trained_key = "original_max_position_embeddings";
  const double trained = file.positive(trained_key, keys.positive(trained_key, config.positions));
  const auto size = static_cast<double>(config.head_size);
  const auto channel_with = [&](double turns) {
    return size * std::log(trained / turns / full_turn) / std::log(theta) / 2;
  };
  const auto ramp = [](double x, double from, double to) {
    return std::clamp((x - from) / (to != from ? to - from : 1e-3), 0.0, 1.0);
  };

  Rope rope;
  for (int64_t i = 0; i < config.head_size / 2; ++i) {
    const auto channel = static_cast<double>(i);
    const double frequency = std::pow(theta, -2 * channel / size);
    double slowed = 1;
    if (method == llama3) {
      slowed = 1 - ramp(trained * frequency / full_turn, keys.positive("low_freq_factor"),
                        keys.positive("high_freq_factor"));
    } else if (method == yarn) {
      const double first = std::max(channel_with(keys.positive("beta_fast", 32)), 0.0);
      const double last = std::min(channel_with(keys.positive("beta_slow", 1)), size - 1);
      slowed =
          keys.flag("truncate", true) ? ramp(channel, std::floor(first), std::ceil(last)) : ramp(channel, first, last);
    }
    rope.frequencies.push_back(frequency * (1 - slowed + slowed / factor));
  }
  if (method == yarn) rope.gain = keys.positive("attention_factor", 1 + 0.1 * std::log(std::max(factor, 1.0)));
  return rope;
}

}  // namespace llm
