// Made-up weights in each format, and our side of a product with them.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "harness/catalog.hpp"
#include "harness/data.hpp"
#include "scant/matmul.hpp"

namespace bench {

// A weight's tensors, in a block that can be copied whole.
struct Weight {
  Copies block;
  int64_t bytes;
  std::function<scant::Operand(uint8_t* block)> operand;
  Band exact;
};

struct Format {
  std::string name;  // sides whose formats have the same name share their weights
  std::function<std::optional<Weight>(const Shape&)> make;
};

enum class Variant : uint8_t {
  plain,
  transposed,  // stored as [K, N], scales included
  spiky,       // one weight in each 256 is far larger than the rest
};

// T is float or scant::BF16.
template <class T>
Format dense_format(const std::string& name, bool transposed = false);
Format scaled_format(const std::string& name, scant::Layout layout, Variant variant = Variant::plain);
Format gptq_format(const std::string& name, scant::GptqLayout layout, bool act_order = false);

// A weight is repacked where repacked_bytes() is not 0, or else used as a file holds it.
enum class Place : uint8_t { repacked, in_place };
inline constexpr Place places[] = {Place::repacked, Place::in_place};

// bf16 activations times each cold copy in turn, into f32. The side's name gets "-in-place" where that applies.
Side matmul_side(const std::string& name, const Format& format, Place place, const scant::MatmulOptions& options = {});

}  // namespace bench
