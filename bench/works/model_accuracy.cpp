// What int8 activations cost on a model's real inputs, beside what ggml's rounding costs with the same weights.
#include <algorithm>
#include <iostream>
#include <numeric>

#include "harness/accuracy.hpp"
#include "harness/data.hpp"
#include "harness/flags.hpp"
#include "harness/machine.hpp"
#include "harness/table.hpp"
#include "works/model.hpp"

namespace bench {
namespace {

// Of one side, over all layers.
class LayerErrors {
 public:
  void add(const std::vector<float>& got, const std::vector<float>& exact) {
    RelativeError error;
    for (std::size_t i = 0; i < exact.size(); ++i) error.add(got[i], exact[i]);
    errors_.push_back(error.value());
  }

  double mean() const {
    return std::accumulate(errors_.begin(), errors_.end(), 0.0) / static_cast<double>(errors_.size());
  }
  double worst() const { return *std::max_element(errors_.begin(), errors_.end()); }

 private:
  std::vector<double> errors_;
};

Cells compare(const Catalog& catalog, const std::string& work, const AnyLayout& layout, int64_t m) {
  scant::MatmulOptions int8;
  int8.activations = scant::Activations::int8;
  LayerErrors ours;
  LayerErrors theirs;
  std::vector<float> got;
  for (const Layer& layer : model_layers(m, layout)) {
    const scant::View x = layer.x->view();
    const std::vector<float> exact = exact_product(x, layer.w);
    multiply(context(), x, layer.w, m, got, int8);
    ours.add(got, exact);

    std::vector<float> rounded(static_cast<std::size_t>(x.size()));
    check(scant::cast(context(), x, scant::view(rounded, x.shape())));
    catalog.round_like_ggml(rounded);
    theirs.add(exact_product(scant::view(rounded, x.shape()), layer.w), exact);
  }
  const auto ratio = [](double a, double b) { return std::to_string(a / b).substr(0, 5); };
  return {work,
          std::to_string(m),
          error_text(ours.mean()),
          error_text(theirs.mean()),
          ratio(ours.mean(), theirs.mean()),
          error_text(ours.worst()),
          error_text(theirs.worst()),
          ratio(ours.worst(), theirs.worst())};
}

}  // namespace

void print_model_accuracy(const Catalog& catalog) {
  if (!catalog.round_like_ggml) throw std::runtime_error("--accuracy needs ggml");
  std::vector<std::pair<std::string, AnyLayout>> works{
      {"nvfp4-a8", scant::nvfp4}, {"mxfp4-a8", scant::mxfp4}, {"int8-row-a8", scant::int8_per_row}};
  for (int bits = 2; bits <= 8; ++bits)
    works.emplace_back("gptq" + std::to_string(bits) + "-a8", scant::GptqLayout{scant::GptqFormat::gptq_p, bits, 128});

  std::vector<Cells> table{
      {"Work", "M", "Mean layer", "ggml's", "Ours over ggml's", "Worst layer", "ggml's", "Ours over ggml's"}};
  for (const auto& [work, layout] : works) {
    if (!matches(flags().works, work)) continue;
    for (const int64_t m : flags().ms.empty() ? std::vector<int64_t>{1, 16, 512} : flags().ms)
      table.push_back(compare(catalog, work, layout, m));
  }
  if (table.size() == 1) throw std::runtime_error("--accuracy with --layers needs a work such as gptq4-a8");
  std::cout
      << "- Relative RMS error of each layer's outputs, against full_precision with the same weights. For ggml's,\n"
         "  x goes through its q8_0 quantizer, and then through that exact product\n";
  print_table(table);
}

}  // namespace bench
