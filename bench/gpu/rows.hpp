// What is measured. Each family of ops adds its sections to the table.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "card.hpp"
#include "copies.hpp"
#include "peers.hpp"
#include "table.hpp"

namespace gpu_bench {

struct Sizes {
  std::vector<Shape> shapes;
  // Numbers of rows of x.
  std::vector<int64_t> dispatch_rows;
  std::vector<int64_t> gemv_rows;
  std::vector<int64_t> gemm_rows;
  std::vector<int64_t> adapted_rows{1, 16, 512};
};

struct NamedLayout {
  const char* name;
  scant::Layout layout;
};

inline constexpr NamedLayout named_layouts[] = {
    {"fp8-tensor", scant::fp8_per_tensor},
    {"fp8-row", scant::fp8_per_row},
    {"fp8-1x128", scant::fp8_1x128},
    {"fp8-128x128", scant::fp8_128x128},
    {"mxfp8", scant::mxfp8},
    {"mxfp4", scant::mxfp4},
    {"nvfp4", scant::nvfp4},
    {"int8-row", scant::int8_per_row},
    {"int8-g128", scant::int8_per_group(128)},
};

inline std::string text_of(Shape shape) { return std::to_string(shape.n) + " x " + std::to_string(shape.k); }

// The share of a copy's rate that work bound by memory should reach.
inline constexpr double memory_target = 0.8;

// Measures beside the card's best rate: one large device-to-device copy, counting the bytes read and written.
inline Outcome beside_copy(const Card& card, const Side& ours) {
  const Copies buffers(card, DType::u8, {card.cold_bytes()}, 2);
  const auto copy = [&](int64_t /*iteration*/) {
    if (card.emulated()) return;
    require(cudaMemcpyAsync(buffers.at(1).data(), buffers.at(0).data(), static_cast<std::size_t>(buffers.bytes()),
                            cudaMemcpyDeviceToDevice, card.stream()),
            "cudaMemcpyAsync");
  };
  const Side peer{copy, 1, 2.0 * static_cast<double>(buffers.bytes()), Launch::host};
  return {Unit::bytes, ours.work, peer.work, measure(card, ours, peer)};
}

// The same for calls from a graph that each move so many bytes.
inline Outcome moving(const Card& card, int64_t bytes, int64_t copies, std::function<void(int64_t)> call) {
  return beside_copy(card, {std::move(call), copies, static_cast<double>(bytes), Launch::graph});
}

void add_quant_rows(const Card& card, const Sizes& sizes, Table& table);
void add_pack_rows(const Card& card, const Sizes& sizes, Table& table);
void add_lora_rows(const Card& card, const Sizes& sizes, Table& table);
void add_floor_rows(const Card& card, const Sizes& sizes, Table& table);
void add_matmul_rows(const Card& card, const Sizes& sizes, const Peers& peers, Table& table);
void add_sweep_rows(const Card& card, const Sizes& sizes, Table& table);
// With no time from PyTorch, the peer is our own dense pass and there is no target.
void add_attention_rows(const Card& card, const Peers& peers, Table& table);
// None where the card or the build lacks wgmma.
void add_wgmma_rows(const Card& card, const Peers& peers, Table& table);

}  // namespace gpu_bench
