// JSON within stated limits, through those calls of nlohmann/json that neither throw nor abort.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/file.hpp"

namespace scant::detail {

using Json = nlohmann::json;

inline constexpr std::size_t max_json_bytes = 100'000'000;  // the safetensors package's limit on a header
inline constexpr std::size_t max_json_depth = 64;
inline constexpr std::size_t max_json_values = 8'000'000;  // bounds the tree's memory; a matrix's entry takes 8

enum class RepeatedKeys { refuse, last_wins };

// An object sorts its keys. This gives each member's place in the text, by its address in the tree that was parsed.
using KeyOrder = std::map<const Json*, std::size_t>;

// Builds the tree from the parser's events. nlohmann's own builder has no limits, hides repeated keys, and without
// exceptions does not say why it failed.
class JsonBuilder {
 public:
  JsonBuilder(Json& root, RepeatedKeys repeated, KeyOrder* order) : slot_(&root), repeated_(repeated), order_(order) {}

  const std::string& problem() const { return problem_; }

  bool null() { return put(nullptr) != nullptr; }
  bool boolean(bool value) { return put(value) != nullptr; }
  bool number_integer(Json::number_integer_t value) { return put(value) != nullptr; }
  bool number_unsigned(Json::number_unsigned_t value) { return put(value) != nullptr; }
  bool number_float(Json::number_float_t value, const std::string& /*text*/) { return put(value) != nullptr; }
  bool string(std::string& value) { return put(std::move(value)) != nullptr; }
  bool binary(Json::binary_t& /*value*/) { return stop("holds binary data"); }
  bool start_object(std::size_t /*size*/) { return enter(Json::object()); }
  bool start_array(std::size_t /*size*/) { return enter(Json::array()); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }

  bool key(std::string& name) {
    const auto [member, fresh] = open_.back()->get_ptr<Json::object_t*>()->emplace(name, nullptr);
    slot_ = &member->second;
    if (fresh && order_ != nullptr) (*order_)[slot_] = values_;
    if (open_.size() == 1) top_key_ = name;
    if (fresh || repeated_ == RepeatedKeys::last_wins) return true;
    return stop("has a duplicate key " + in_quotes(name) + (open_.size() > 1 ? " in " + in_quotes(top_key_) : ""));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    const std::string_view what = error.what();
    return stop("is not valid JSON:" + printable(what.substr(what.find(']') + 1)));
  }

 private:
  Json* put(Json value) {
    if (++values_ > max_json_values) {
      stop("holds more than the limit of " + std::to_string(max_json_values) + " values");
      return nullptr;
    }
    if (!open_.empty() && open_.back()->is_array()) slot_ = &open_.back()->get_ptr<Json::array_t*>()->emplace_back();
    *slot_ = std::move(value);
    return slot_;
  }

  bool enter(Json empty) {
    if (open_.size() == max_json_depth) {
      return stop("has nesting deeper than the limit of " + std::to_string(max_json_depth) + " levels");
    }
    open_.push_back(put(std::move(empty)));
    return open_.back() != nullptr;
  }

  bool leave() {
    open_.pop_back();
    return true;
  }

  bool stop(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

  Json* slot_;
  RepeatedKeys repeated_;
  KeyOrder* order_;
  std::vector<Json*> open_;
  std::size_t values_ = 0;
  std::string top_key_;
  std::string problem_;
};

inline Status check_json_size(std::string_view path, std::string_view what, uint64_t bytes) {
  if (bytes <= max_json_bytes) return {};
  return bad_file(path, what, " is ", bytes, " bytes long, but the limit is ", max_json_bytes);
}

// `what` is the part of the file that holds the text, such as "the header". Padding of spaces or NULs is dropped.
inline Status parse_json_object(std::string_view path, std::string_view what, std::string_view text,
                                RepeatedKeys repeated, Json& object, KeyOrder* order = nullptr) {
  SCANT_DETAIL_TRY(check_json_size(path, what, text.size()));
  text = text.substr(0, text.find_last_not_of(std::string_view("\0 \t\r\n", 5)) + 1);
  // The parser would take a NUL for the end, and pass over what follows.
  if (const std::size_t nul = text.find('\0'); nul != std::string_view::npos) {
    return bad_file(path, what, " is not valid JSON: byte ", nul, " is a NUL");
  }
  JsonBuilder builder(object, repeated, order);
  if (!Json::sax_parse(text.data(), text.data() + text.size(), &builder)) {
    return bad_file(path, what, " ", builder.problem());
  }
  if (!object.is_object()) return bad_file(path, what, " is a JSON ", object.type_name(), ", but must be an object");
  return {};
}

// Null where `object` is no object or lacks the key, so that look-ups chain.
inline const Json& json_at(const Json& object, const std::string& key) {
  static const Json absent;
  const auto* members = object.get_ptr<const Json::object_t*>();
  if (members == nullptr) return absent;
  const auto found = members->find(key);
  return found == members->end() ? absent : found->second;
}

// Empty for any other type, as are json_members() and json_items().
inline std::string_view json_text(const Json& value) {
  const auto* text = value.get_ptr<const Json::string_t*>();
  return text != nullptr ? std::string_view(*text) : std::string_view();
}

inline const Json::object_t& json_members(const Json& value) {
  static const Json::object_t none;
  const auto* members = value.get_ptr<const Json::object_t*>();
  return members != nullptr ? *members : none;
}

// `value` must be part of the very tree that `order` was recorded for, and no copy.
inline std::vector<const Json::object_t::value_type*> members_in_order(const Json& value, const KeyOrder& order) {
  std::vector<const Json::object_t::value_type*> members;
  for (const auto& member : json_members(value)) members.push_back(&member);
  std::sort(members.begin(), members.end(), [&](const auto* a, const auto* b) {
    return order.find(&a->second)->second < order.find(&b->second)->second;
  });
  return members;
}

inline const Json::array_t& json_items(const Json& value) {
  static const Json::array_t none;
  const auto* items = value.get_ptr<const Json::array_t*>();
  return items != nullptr ? *items : none;
}

// A whole number from 0 to 2^63 - 1.
inline std::optional<int64_t> json_size(const Json& value) {
  const auto* number = value.get_ptr<const Json::number_unsigned_t*>();
  if (number == nullptr || *number > uint64_t{INT64_MAX}) return std::nullopt;
  return static_cast<int64_t>(*number);
}

// The default handler throws on invalid UTF-8.
inline std::string json_dump(const Json& value, Json::error_handler_t invalid = Json::error_handler_t::replace) {
  return value.dump(-1, ' ', false, invalid);
}

// For messages.
inline std::string json_shown(const Json& value) { return value.is_null() ? "absent" : printable(json_dump(value)); }

inline bool is_utf8(const std::string& text) {
  const Json value = text;
  return json_dump(value) == json_dump(value, Json::error_handler_t::ignore);
}

}  // namespace scant::detail
