// The formats that a weight can run in.
#pragma once

#include <cstdint>
#include <scant/gptq.hpp>
#include <variant>

namespace llm {

struct AsStored {};
using Encoding = std::variant<AsStored, scant::DType, scant::Layout, scant::GptqLayout>;

struct Format {
  const char* name;
  Encoding encoding;
};

constexpr scant::GptqLayout gptq_bits(int bits, int group = 128) { return {scant::GptqFormat::gptq_p, bits, group}; }

inline constexpr Format formats[] = {
    {"original", AsStored{}},
    {"bf16", scant::DType::bf16},
    {"fp8-tensor", scant::fp8_per_tensor},
    {"fp8-row", scant::fp8_per_row},
    {"fp8-128x128", scant::fp8_128x128},
    {"mxfp8", scant::mxfp8},
    {"mxfp4", scant::mxfp4},
    {"nvfp4", scant::nvfp4},
    {"int8", scant::int8_per_row},
    {"gptq8", gptq_bits(8)},
    {"gptq7", gptq_bits(7)},
    {"gptq6", gptq_bits(6)},
    {"gptq5", gptq_bits(5)},
    {"gptq4", gptq_bits(4)},
    {"gptq4-g32", gptq_bits(4, 32)},
    {"gptq3", gptq_bits(3)},
    {"gptq2", gptq_bits(2)},
};

scant::Tensor dense_copy(const scant::Context& ctx, const scant::Operand& w, scant::DType dtype);

// The same weight in that encoding.
scant::Weight encoded(const scant::Context& ctx, const scant::Weight& w, const Encoding& encoding);

}  // namespace llm
