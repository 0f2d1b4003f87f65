// How a kernel reports a bad value that it met in device memory.
#pragma once

#include <cstdint>

#include "scant/core/narrow.hpp"
#include "scant/core/status.hpp"

namespace scant::detail::gpu {

// An error word holds one of these in its high half, and the value's bits in its low.
enum class Fault : uint32_t {
  none = 0,
  scale,
  global_scale,
  input_scale,
  g_idx,
  row_id,
  code,  // its low 32 bits
  slot_id,
  slot,  // its index
  token_id,
  lut_range,
  lut_twice,
  expert_id,
  q_offsets,  // the sequence
  length,
  page,
  cache_slot,
  cache_scale,
};

SCANT_DETAIL_SHARED constexpr uint64_t error_word_of(Fault fault, uint32_t value) {
  return uint64_t{static_cast<uint32_t>(fault)} << 32U | value;
}

inline Status status_of_error_word(uint64_t word) {
  const auto index = static_cast<int32_t>(word);
  const auto bad_scale = [&](const char* op, const char* arg) {
    return refuse(op, arg, " is ", float_of(static_cast<uint32_t>(word)), ", but must be finite and above 0");
  };
  switch (static_cast<Fault>(word >> 32U)) {
    case Fault::none: break;
    case Fault::scale: return bad_scale("quantize", "options.scale");
    case Fault::global_scale: return bad_scale("quantize", "options.global_scale");
    case Fault::input_scale: return bad_scale("matmul", "input_scale");
    case Fault::g_idx:
      return refuse("matmul or dequantize", "g_idx holds ", index,
                    ", but must be from 0 to the number of groups less 1");
    case Fault::row_id:
      return refuse("gather_rows", "ids holds ", index, ", but each must be the index of a row of the table");
    case Fault::code: return refuse("pack", "codes holds a code out of range, ", index, ", but each must fit in bits");
    case Fault::slot_id:
      return refuse("lora", "ids holds the index ", index, ", but each must be -1 or that of a slot in the table");
    case Fault::slot:
      return refuse("lora", "slot ", index,
                    " does not fit, but must be set, have the shape of x by y and a rank within the table's, and have "
                    "gains only if the table's dora and options.scaled_x allow them");
    case Fault::token_id:
      return refuse("lora", "ids holds the index ", index, ", but each must be that of a row of the embedding");
    case Fault::lut_range:
      return refuse("attention", "lut holds ", index, ", but must be from 0 to the number of key blocks less 1, or -1");
    case Fault::lut_twice:
      return refuse("attention", "lut holds ", index, " twice in a row, but may list a block only once");
    case Fault::q_offsets:
      return refuse("kv_attention", "q_offsets is wrong for sequence ", index,
                    ", but must rise from 0 to the number of queries");
    case Fault::length:
      return refuse("kv_attention", "lengths holds ", index, ", but a length must be from 0 to what its pages hold");
    case Fault::page:
      return refuse("kv_attention", "page_table holds ", index, ", but each entry in use must be a page of the cache");
    case Fault::cache_slot:
      return refuse("append_kv", "slots holds ", index, ", but each must be -1 or a slot of the cache");
    case Fault::cache_scale: return bad_scale("append_kv", "options.k_scale or options.v_scale");
    case Fault::expert_id:
      return refuse("experts", "ids holds ", index,
                    ", but an id must be -1, or at least 0 and below the number of experts");
  }
  return {};
}

}  // namespace scant::detail::gpu
