// mpirun -n RANKS scant_mpi: runs an MLP, attention and experts over all ranks in several formats, and holds each
// result to that of one rank alone.
#include <cmath>
#include <cstdio>
#include <deque>
#include <exception>
#include <random>
#include <scant/exceptions.hpp>
#include <scant/scant.hpp>

#include "layers.hpp"

namespace {

using scant::or_throw;

constexpr int64_t tokens = 48;
constexpr int64_t width = 128;
constexpr int64_t hidden = 608;  // no multiple of 128, so the shares are uneven
constexpr int64_t heads = 8;
constexpr int64_t head_size = 64;
constexpr int64_t lora_rank = 8;
constexpr int64_t expert_count = 7;
constexpr int64_t choices = 3;

// Several ranks round their activations to 16 bits in other groups than one rank does, and add in another order.
constexpr double tolerance = 1e-3;

// Stands in for a checkpoint that all ranks map: each makes the same numbers.
class Model {
 public:
  // Uniform over [-size, size].
  scant::View noise(const scant::Dims& shape, float size) {
    const scant::MutView all = tensors_.emplace_back(or_throw(scant::Tensor::zeros(scant::DType::f32, shape))).view();
    auto* values = static_cast<float*>(all.data());
    for (int64_t i = 0, count = all.size(); i < count; ++i)
      values[i] = size * (static_cast<float>(random_() % 2001) / 1000 - 1);
    return all;
  }

  template <class Layout>
  parallel::Linear linear(const scant::Context& ctx, Layout layout, int64_t out, int64_t in) {
    const float size = 3 / std::sqrt(static_cast<float>(in));
    return {
        weights_.emplace_back(or_throw(scant::quantized(ctx, noise({out, in}, size), layout))),
        or_throw(scant::lora_slot({noise({in, lora_rank}, size), noise({lora_rank, out}, 0.3F), noise({out}, 0.3F)})),
        noise({out}, 0.3F)};
  }

  template <class Layout>
  parallel::Experts experts(const scant::Context& ctx, Layout layout) {
    ids_.resize(tokens * choices);
    for (int32_t& id : ids_) id = static_cast<int32_t>(random_() % expert_count);
    parallel::Experts layer{{}, {}, scant::view(ids_, {tokens, choices}), noise({tokens, choices}, 1)};
    for (int64_t e = 0; e < expert_count; ++e) {
      layer.gate_up.push_back(linear(ctx, layout, 2 * width, width).weight);
      layer.down.push_back(linear(ctx, layout, width, width).weight);
    }
    return layer;
  }

 private:
  std::vector<int32_t> ids_;
  std::mt19937 random_{1};
  std::deque<scant::Tensor> tensors_;
  std::deque<scant::Quantized> weights_;
};

double relative_error(const std::vector<float>& got, const std::vector<float>& want) {
  double errors = 0;
  double sizes = 0;
  for (std::size_t i = 0; i < want.size(); ++i) {
    errors += std::pow(got[i] - want[i], 2);
    sizes += std::pow(want[i], 2);
  }
  return std::sqrt(errors / sizes);
}

// Only rank 0 judges.
template <class Layout>
bool matches_one_rank(const scant::Context& ctx, int rank, const char* format, Layout layout) {
  Model model;
  const auto linear = [&](int64_t out, int64_t in) { return model.linear(ctx, layout, out, in); };
  const int64_t inner = heads * head_size;
  const scant::View x = model.noise({tokens, width}, 1);
  const parallel::Mlp mlp{linear(hidden, width), linear(width, hidden)};
  const parallel::Attention attention{linear(inner, width),
                                      linear(inner, width),
                                      linear(inner, width),
                                      linear(width, inner),
                                      head_size,
                                      0.7,
                                      {model.noise({head_size, head_size}, 0.2F), model.noise({head_size}, 0.2F)}};

  const auto error_of = [&](const auto& layer) {
    const std::vector<float> together = run(ctx, MPI_COMM_WORLD, layer, x);
    return rank == 0 ? relative_error(together, run(ctx, MPI_COMM_SELF, layer, x)) : 0;
  };
  const double errors[] = {error_of(mlp), error_of(attention), error_of(model.experts(ctx, layout))};
  const bool matches = errors[0] <= tolerance && errors[1] <= tolerance && errors[2] <= tolerance;
  if (rank == 0)
    std::printf("%-18s %9.1e %9.1e %9.1e%s\n", format, errors[0], errors[1], errors[2], matches ? "" : "  too large");
  return matches;
}

bool run_each_format() {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (rank == 0)
    std::printf("Relative L2 error of %d ranks against one\n%-18s %9s %9s %9s\n", ranks, "", "MLP", "attention",
                "experts");

  const scant::Context ctx = scant::cpu::context();
  bool all = matches_one_rank(ctx, rank, "FP8, 128x128", scant::fp8_128x128);
  all &= matches_one_rank(ctx, rank, "MXFP4", scant::mxfp4);
  all &= matches_one_rank(ctx, rank, "NVFP4, swizzled", scant::nvfp4.with(scant::Swizzle::tile_32_4_4));
  all &= matches_one_rank(ctx, rank, "GPTQ, 4 bits", scant::GptqLayout{scant::GptqFormat::gptq, 4, 128});
  all &= matches_one_rank(ctx, rank, "GPTQ, 5 bits", scant::GptqLayout{scant::GptqFormat::gptq_p, 5, 32});
  return all;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  bool matches = false;
  try {
    matches = run_each_format();
  } catch (const std::exception& e) {
    std::fprintf(stderr, "%s\n", e.what());
    MPI_Abort(MPI_COMM_WORLD, 1);  // or the other ranks would wait for this one
  }
  MPI_Finalize();
  return matches ? 0 : 1;
}
