// Checks a request of attention against a back end's declaration.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "scant/core/resolver.hpp"
#include "scant/ops/attention/declaration.hpp"
#include "scant/ops/attention/options.hpp"

namespace scant::detail {

// The problem that the resolver gets: all that is known before there are tensors.
struct AttentionRequest {
  std::string_view chip{};
  AttentionPass pass = AttentionPass::forward;
  uint32_t features = 0;  // besides the pass
  DType dtype = DType::f32;
  int64_t head_dim = 0;
  int64_t block_q = 0;
  int64_t block_k = 0;
  DType k_dtype = dtype;
  DType v_dtype = dtype;

  bool has_blocks() const { return pass != AttentionPass::linear && pass != AttentionPass::kv; }
  bool is_on(std::string_view part) const { return chip.find(part) != std::string_view::npos; }
};

// The family's features: one for each pass, and then these.
constexpr uint32_t feature_of(AttentionPass pass) { return 1U << static_cast<uint32_t>(pass); }
enum AttentionFeature : uint32_t {
  feature_lse = 1U << 5U,
  feature_empty_places = 1U << 6U,
  feature_batches = 1U << 7U,
  feature_value_dim = 1U << 8U,
  feature_window = 1U << 9U,
  feature_soft_cap = 1U << 10U,
  feature_sinks = 1U << 11U,
};

constexpr uint32_t feature_if(bool holds, AttentionFeature feature) { return holds ? uint32_t{feature} : 0; }

inline const char* attention_feature_name(int bit) {
  constexpr const char* names[] = {"the forward pass",       "block_map", "sparse_attention", "linear_attention",
                                   "kv_attention",           "lse",       "-1 in a lut",      "batches",
                                   "a head size of v's own", "window",    "soft_cap",         "sinks"};
  return names[bit];
}

inline const AttentionDeclaration* declaration_of(const Backend& backend) {
  return static_cast<const AttentionDeclaration*>(backend.declaration);
}

template <class T>
bool is_listed(const T& value, const std::vector<T>& values) {
  for (const T& each : values) {
    if (each == value) return true;
  }
  return false;
}

// "16, 32 or 64".
template <class T>
SCANT_DETAIL_COLD Text alternatives(const std::vector<T>& values) {
  Text text;
  for (std::size_t i = 0; i < values.size(); ++i) {
    text.add(i == 0 ? "" : (i + 1 == values.size() ? " or " : ", "), values[i]);
  }
  return text;
}

inline Text& add_need(Text& why) { return why.add(why.empty() ? "needs " : " and needs "); }

inline bool size_fits(const char* what, const SizeRule& rule, int64_t size, Text* why) {
  const bool listed = rule.one_of.empty() || is_listed(size, rule.one_of);
  if (listed && size % rule.multiple_of == 0) return true;
  if (why == nullptr) return false;
  add_need(*why).add(what, " to be ",
                     listed ? Text().add("a multiple of ", rule.multiple_of) : alternatives(rule.one_of), " (not ",
                     size, ")");
  return false;
}

// Gives every need that the request misses, so that one message is enough to mend it. A back end with no declaration
// takes every call.
inline bool fits_declaration(const ContextState& /*state*/, const void* problem, Plan& plan, Text* why) {
  if (plan.backend->declaration == nullptr) return true;
  const AttentionDeclaration& takes = *declaration_of(*plan.backend);
  const auto& request = *static_cast<const AttentionRequest*>(problem);
  uint32_t declared = feature_if(takes.lse, feature_lse) | feature_if(takes.empty_places, feature_empty_places) |
                      feature_if(takes.batches, feature_batches) | feature_if(takes.value_dim, feature_value_dim) |
                      feature_if(takes.window, feature_window) | feature_if(takes.soft_cap, feature_soft_cap) |
                      feature_if(takes.sinks, feature_sinks);
  for (const AttentionPass pass : takes.passes) declared |= feature_of(pass);
  const Features used{feature_of(request.pass) | request.features, attention_feature_name};
  bool fits = used.are_among(declared, why);

  bool on_chip = takes.chips.empty();
  for (const std::string& part : takes.chips) on_chip = on_chip || request.is_on(part);
  if (!on_chip) {
    if (why != nullptr) add_need(*why).add("a chip named ", alternatives(takes.chips), " (not \"", request.chip, "\")");
    fits = false;
  }
  if (!is_listed(request.dtype, takes.dtypes)) {
    if (why != nullptr) add_need(*why).add("dtype ", alternatives(takes.dtypes), " (not ", request.dtype, ")");
    fits = false;
  }
  for (const DType cache : {request.k_dtype, request.v_dtype}) {
    if (!fits || cache == request.dtype || is_listed(cache, takes.cache_dtypes)) continue;
    if (why != nullptr) add_need(*why).add("a cache in q's dtype or in cache_dtypes (not ", cache, ")");
    fits = false;
  }
  fits = size_fits("the head size", takes.head_dim, request.head_dim, why) && fits;
  if (!request.has_blocks()) return fits;
  fits = size_fits("block_q", takes.block_q, request.block_q, why) && fits;
  return size_fits("block_k", takes.block_k, request.block_k, why) && fits;
}

// The value that the kernel gets.
inline Result<int32_t> choose_inner_precise(const char* op, const Backend& backend, const AttentionRequest& request,
                                            std::optional<int32_t> asked) {
  const AttentionDeclaration* takes = declaration_of(backend);
  if (takes == nullptr) return 0;
  for (const InnerPreciseRule& rule : takes->inner_precise) {
    if (!request.is_on(rule.chip) || rule.dtype.value_or(request.dtype) != request.dtype) continue;
    const int32_t value = asked.value_or(rule.allowed[0]);
    if (is_listed(value, rule.allowed)) return value;
    return refuse(op, "inner_precise is ", value, ", but \"", backend.full_name(), "\" takes only ",
                  alternatives(rule.allowed), " for ", request.dtype, " on chip \"", request.chip, "\"");
  }
  return 0;
}

inline Status check_not_known_bad(const char* op, const Backend& backend, const AttentionRequest& request) {
  const AttentionDeclaration* takes = declaration_of(backend);
  if (takes == nullptr) return {};
  const auto block_matches = [&](int64_t bad, int64_t size) {
    return bad == 0 || (request.has_blocks() && bad == size);
  };
  for (const KnownBadShape& bad : takes->known_bad) {
    if (!request.is_on(bad.chip) || (bad.head_dim != 0 && bad.head_dim != request.head_dim)) continue;
    if (!block_matches(bad.block_q, request.block_q) || !block_matches(bad.block_k, request.block_k)) continue;
    return fail(StatusCode::unsupported, op, ": \"", backend.full_name(), "\" is known to fail on chip \"",
                request.chip, "\" with head size ", request.head_dim, " and blocks ",
                Dims{request.block_q, request.block_k}, ": ", bad.reason);
  }
  return {};
}

}  // namespace scant::detail
