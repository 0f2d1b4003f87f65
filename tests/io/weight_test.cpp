// Weights that own their memory, whatever their source. The sanitizer shows one that does not.
#include <numeric>

#include "io/files.hpp"
#include "scant/exceptions.hpp"
#include "scant/experts.hpp"
#include "scant/gptq.hpp"
#include "scant/io.hpp"
#include "support/contexts.hpp"

namespace scant::test {
namespace {

using OwnedWeights = InScratchFolder;

TEST_F(OwnedWeights, OutliveTheirSourcesThroughRepackingAndExperts) {
  const Context ctx = default_context();
  const std::vector<float> threes(std::size_t{32} * 32, 3);
  const View dense = view(threes, {32, 32});
  or_throw(io::write_safetensors(path("m"), {{"l.weight", dense}}));
  const auto sources = [&] {
    Tensor copy = or_throw(Tensor::zeros(DType::bf16, {32, 32}));
    or_throw(cast(ctx, dense, copy.view()));
    const io::Layer layer = or_throw(or_throw(io::Checkpoint::open(path("m"))).layer("l"));
    return std::vector<Weight>{layer,
                               std::move(copy),
                               or_throw(quantized(ctx, dense, mxfp4)),
                               or_throw(quantized(ctx, dense, GptqLayout{GptqFormat::gptq_p, 8, 32})),
                               {layer.weight().data().transposed(), layer}};
  };
  const int32_t id = 1;
  for (std::size_t i = 0; i < 5; ++i) {
    const Weight w = or_throw(repacked(ctx, sources()[i]));
    const ExpertWeights experts = or_throw(repacked(ctx, or_throw(expert_weights(ctx, std::vector(2, sources()[i])))));
    float y[2][32];
    or_throw(matmul(ctx, dense.slice(0, 0, 1), w, view(y[0], {1, 32})));
    or_throw(matmul_by_ids(ctx, dense.slice(0, 0, 1), experts, view(&id, {1, 1}), view(y[1], {1, 1, 32})));
    EXPECT_NEAR(y[0][31], 288, 2) << i;
    EXPECT_EQ(y[1][31], y[0][31]) << i;
  }
}

TEST_F(OwnedWeights, KeepTheirValuesWhenTheirPagesAreReleased) {
  std::vector<float> values(1 << 16);
  std::iota(values.begin(), values.end(), 1.0F);
  or_throw(io::write_safetensors(path("m"), {{"l.weight", view(values, {256, 256})}}));
  const io::Checkpoint model = or_throw(io::Checkpoint::open(path("m")));
  const io::Layer layer = or_throw(model.layer("l"));
  const std::string before = bytes_in(layer.weight().data());
  model.release(layer.weight());
  model.release(view(values, {256, 256}));
  EXPECT_TRUE(bytes_in(layer.weight().data()) == before);
  EXPECT_TRUE(bytes_of(values) == before);
}

}  // namespace
}  // namespace scant::test
