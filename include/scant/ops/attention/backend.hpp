// Back ends of attention that declare their limits as data, and how an engine registers its own.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "scant/ops/attention/limits.hpp"

namespace scant {

struct AttentionBackend {
  std::string name{};  // several declarations may share one, as for limits that differ from chip to chip
  DeviceKind device = DeviceKind::cpu;
  int priority = 0;  // the highest wins, then the first registered; "cpu" has 1 and "reference" 0
  AttentionDeclaration takes{};
  void* self = nullptr;  // the engine's, for the two functions
  // Gets only calls that passed every check. `workspace` is aligned to 64 bytes on a CPU and to 256 elsewhere.
  Status (*run)(void* self, const AttentionCall& call, void* workspace) = nullptr;
  // Optional. It must not read through the call's pointers, which may be placeholders.
  int64_t (*workspace_bytes)(void* self, const AttentionCall& call) = nullptr;
};

namespace detail {

// For one of scant's own back ends: a declaration of every pass and feature, to be narrowed by its limits.
inline AttentionDeclaration declare_everything() {
  AttentionDeclaration takes;
  takes.passes = {AttentionPass::forward, AttentionPass::block_map, AttentionPass::sparse, AttentionPass::linear,
                  AttentionPass::kv};
  takes.lse = takes.empty_places = takes.batches = takes.value_dim = takes.window = takes.soft_cap = takes.sinks = true;
  takes.cache_dtypes = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2};
  return takes;
}

// Adds one of scant's own back ends, with a copy of its declaration.
inline bool add_declared(ContextState& state, Backend backend, AttentionDeclaration takes) {
  auto held = std::make_shared<const AttentionDeclaration>(std::move(takes));
  backend.declaration = held.get();
  return state.add(backend, std::move(held));
}

// Null for one of scant's own, which has AttentionKernels instead.
inline const AttentionBackend* engine_backend(const Backend& backend) {
  return static_cast<const AttentionBackend*>(backend.engine);
}

inline Status check_size_rule(const char* op, const char* arg, const SizeRule& rule) {
  int64_t smallest = rule.multiple_of;
  for (const int64_t size : rule.one_of) smallest = min(smallest, size);
  return smallest >= 1 ? Status() : refuse(op, "takes.", arg, " holds ", smallest, ", but sizes must be at least 1");
}

inline Status check_declaration(const char* op, const AttentionDeclaration& takes) {
  if (takes.passes.empty()) return refuse(op, "takes.passes is empty, but a backend must run at least one");
  for (const AttentionPass pass : takes.passes) SCANT_DETAIL_TRY(check_known(op, pass));
  if (takes.dtypes.empty()) return refuse(op, "takes.dtypes is empty, but must hold some of f32, f16 and bf16");
  for (const DType dtype : takes.dtypes) {
    if (!is_wide(dtype)) return refuse(op, "takes.dtypes holds ", dtype, ", but may hold only f32, f16 and bf16");
  }
  SCANT_DETAIL_TRY(check_size_rule(op, "head_dim", takes.head_dim));
  SCANT_DETAIL_TRY(check_size_rule(op, "block_q", takes.block_q));
  SCANT_DETAIL_TRY(check_size_rule(op, "block_k", takes.block_k));
  for (const InnerPreciseRule& rule : takes.inner_precise) {
    if (rule.allowed.empty()) return refuse(op, "a row of takes.inner_precise allows nothing, but needs a default");
  }
  return {};
}

}  // namespace detail

// The context keeps a copy. Layers that were configured earlier keep the name that they chose.
inline Status register_backend(Context& ctx, AttentionBackend backend) {
  using namespace detail;
  const char* op = "register_backend";
  for (const char* reserved : {"", "auto", "reference", "cpu", "cuda"}) {
    if (backend.name.substr(0, backend.name.find('/')) != reserved) continue;
    return refuse(op, "name is \"", backend.name, "\", but must not be empty, \"auto\" or one of scant's own");
  }
  if (backend.run == nullptr) return refuse(op, "run is null, but a backend needs a kernel");
  SCANT_DETAIL_TRY(check_declaration(op, backend.takes));

  auto held = std::make_shared<const AttentionBackend>(std::move(backend));
  Backend entry;
  entry.name = entry.variant = held->name.c_str();
  entry.family = Ops::attention;
  entry.priority = held->priority;
  entry.device = held->device;
  entry.engine = held.get();
  entry.declaration = &held->takes;
  if (mutable_state_of(ctx).add(entry, std::move(held))) return {};
  return refuse(op, "ctx already has ", ContextState::max_backends, " backends, the most that it can");
}

}  // namespace scant
