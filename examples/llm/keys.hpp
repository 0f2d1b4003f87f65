// The members of a JSON object in a config. A null counts as absent, and a refusal names the key.
#pragma once

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace llm {

struct Keys {
  std::string place;  // comes before a key in messages
  nlohmann::json object;

  bool has(const char* key) const { return object.contains(key) && !object[key].is_null(); }

  std::runtime_error refusal(const char* key, const std::string& allowed) const {
    const std::string got = !has(key) ? "absent" : (object[key].is_primitive() ? object[key].dump() : "a collection");
    return std::runtime_error(place + key + " is " + got + ", but must be " + allowed);
  }

  // The index of the value. An absent one is the first.
  std::size_t one_of(const char* key, const std::vector<nlohmann::json>& values) const {
    const auto found = has(key) ? std::find(values.begin(), values.end(), object[key]) : values.begin();
    if (found != values.end()) return static_cast<std::size_t>(found - values.begin());
    std::string allowed;
    for (const nlohmann::json& each : values) allowed += (allowed.empty() ? "" : " or ") + each.dump();
    throw refusal(key, allowed);
  }

  bool flag(const char* key, bool fallback) const { return (one_of(key, {fallback, !fallback}) == 0) == fallback; }

  // Without a fallback the key is required.
  int64_t whole(const char* key, std::optional<int64_t> fallback = {}, int64_t min = 1, int64_t max = 1 << 24) const {
    if (!has(key) && fallback) return *fallback;
    if (has(key) && object[key].is_number_integer() && object[key] >= min && object[key] <= max) return object[key];
    throw refusal(key, "a whole number from " + std::to_string(min) + " to " + std::to_string(max));
  }

  double positive(const char* key, std::optional<double> fallback = {}) const {
    if (!has(key) && fallback) return *fallback;
    if (has(key) && object[key].is_number() && object[key] > 0 && object[key] < 1e30) return object[key];
    throw refusal(key, "a number above 0");
  }

  // A single number is a list of one.
  std::vector<int32_t> indices(const char* key) const {
    std::vector<int32_t> all;
    for (const nlohmann::json& each : object.value(key, nlohmann::json())) {
      if (!each.is_number_unsigned() || each > INT32_MAX) throw refusal(key, "whole numbers from 0 up");
      all.push_back(each);
    }
    return all;
  }
};

}  // namespace llm
