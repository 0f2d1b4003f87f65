// The router's choices. Slot t * per_token + s is choice s of token t.
#pragma once

#include <cstdint>

#include "scant/core/dtype.hpp"

namespace scant::detail {

// An id is below `experts`, or -1 for an expert that another rank holds. Only on the host are they checked ahead.
struct Routes {
  const uint8_t* ids = nullptr;  // i32 at any alignment; null if there are no routes
  int64_t token_step = 0;
  int64_t choice_step = 0;
  int32_t tokens = 0;
  int32_t per_token = 0;
  int32_t experts = 0;

  SCANT_DETAIL_SHARED int32_t slots() const { return tokens * per_token; }
  SCANT_DETAIL_SHARED const uint8_t* id_at(int32_t slot) const {
    return ids + slot / per_token * token_step + slot % per_token * choice_step;
  }
  // On the host.
  int32_t id_of(int64_t slot) const { return read<int32_t>(id_at(static_cast<int32_t>(slot))); }
};

}  // namespace scant::detail
