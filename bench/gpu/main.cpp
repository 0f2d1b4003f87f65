// Times the CUDA back end beside bare cuBLASLt, PyTorch and a device copy, and prints Markdown.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <string>
#include <utility>

#include "rows.hpp"

namespace gpu_bench {
namespace {

constexpr int skipped = 77;

const char* const usage = R"(usage: scant_gpu_bench [--only TEXT] [--emulate SM] [--describe] [--peers FILE] [--sweep]

  --only TEXT    the rows whose name holds TEXT, such as quantize-nvfp4 or dispatch
  --emulate SM   runs each row at a small size on an emulated card, with no timing, to check this program
  --describe     names the card and the libraries' versions, and measures nothing
  --peers FILE   what torch_peers.py has just printed on this card; without it, no row is compared with PyTorch
  --sweep        in place of the usual rows: times each matmul's tuned plan beside the default one, and the attention
                 kernels beside each other. It starts no row after ten minutes

It measures device 0; CUDA_VISIBLE_DEVICES picks another.
Exit status: 0 if every row ran, whatever its speed; 77 if there is no card; 1 otherwise.
)";

struct Options {
  std::string filter;
  int emulated_sm = 0;
  bool describe = false;
  Peers peers;
  bool sweep = false;
};

void describe(const scant::cuda::Gpu& gpu) {
  const scant::cuda::Versions versions = scant::cuda::versions();
  std::printf("%s: sm_%d, %d multiprocessors; CUDA runtime %d, driver %d; cuBLAS %d\n", gpu.name().c_str(),
              gpu.compute_capability(), gpu.multiprocessors(), versions.runtime, versions.driver, gpu.cublas_version());
}

int run(const Options& options) {
  const bool emulated = options.emulated_sm != 0;
  Sizes sizes{{{4096, 4096}, {11008, 4096}, {4096, 11008}, {7168, 16384}}, {16, 4096}, {1, 16}, {32, 64, 256, 4096}};
  std::unique_ptr<scant::test::Fixture> fixture;
  if (emulated) {
    sizes = {{{136, 256}}, {16}, {1}, {24}, {2}};
    scant::test::Emulation emulation;
    emulation.sm = options.emulated_sm;
    fixture = scant::test::emulated_fixture(emulation);
  } else {
    auto found = scant::test::hardware_fixture();
    if (found.code() == scant::StatusCode::not_found) {
      std::printf("skipped: %s\n", found.message());
      return skipped;
    }
    fixture = or_throw(std::move(found));
  }
  describe(or_throw(fixture->open()));
  if (options.describe) return 0;

  int64_t elements = 0;
  for (const Shape shape : sizes.shapes) {
    elements = std::max(elements, std::max(shape.n, sizes.gemm_rows.back()) * shape.k);
  }
  const Card card(std::move(fixture), emulated, elements);
  std::printf(
      "\nData rotates over %d MiB. Shapes are M x N x K, times are medians of rounds shared with the peer, and a "
      "ratio is our rate over the peer's.\n",
      static_cast<int>(card.cold_bytes() >> 20));

  Table table(card, options.filter);
  if (options.sweep) table.stop_after(std::chrono::minutes(10));
  add_floor_rows(card, sizes, table);
  if (options.sweep) {
    add_sweep_rows(card, sizes, table);
  } else {
    add_matmul_rows(card, sizes, options.peers, table);
    add_quant_rows(card, sizes, table);
    add_pack_rows(card, sizes, table);
    add_lora_rows(card, sizes, table);
    add_attention_rows(card, options.peers, table);
  }
  add_wgmma_rows(card, options.peers, table);
  return table.finish() ? 0 : 1;
}

}  // namespace
}  // namespace gpu_bench

int main(int argc, char** argv) try {
  gpu_bench::Options options;
  for (int i = 1; i < argc; ++i) {
    const std::string option = argv[i];
    if (option == "--only" && i + 1 < argc) {
      options.filter = argv[++i];
    } else if (option == "--emulate" && i + 1 < argc) {
      options.emulated_sm = std::stoi(argv[++i]);
    } else if (option == "--peers" && i + 1 < argc) {
      options.peers = gpu_bench::Peers(argv[++i]);
    } else if (option == "--sweep") {
      options.sweep = true;
    } else if (option == "--describe") {
      options.describe = true;
    } else {
      std::fputs(gpu_bench::usage, option == "--help" ? stdout : stderr);
      return option == "--help" ? 0 : 1;
    }
  }
  return gpu_bench::run(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "scant_gpu_bench: %s\n", error.what());
  return 1;
}
