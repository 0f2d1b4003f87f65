#include "load.hpp"

#include <cstring>
#include <scant/exceptions.hpp>
#include <scant/io.hpp>
#include <stdexcept>

namespace gpt2 {
namespace {

using scant::DType;
using scant::or_throw;

// Modules have the names that transformers and PEFT give them, such as "transformer.h.0.mlp.c_fc".
class Loader {
 public:
  Loader(const scant::Context& ctx, const Source& source, const Format& format)
      : ctx_(ctx),
        source_(source),
        format_(format),
        checkpoint_(or_throw(scant::io::Checkpoint::open(source.folder))) {}

  Model load(const Config& config) {
    if (!source_.adapter.empty()) {
      scant::io::AdapterOptions options;
      options.tied_head = config.tied && !has_own_head() ? "lm_head" : "";
      adapter_ = std::make_shared<scant::io::Adapter>(or_throw(scant::io::Adapter::open(source_.adapter, options)));
    }
    const int64_t width = config.width;
    Model model;
    model.config = config;
    load_tables(model);
    for (int64_t i = 0; i < config.layers; ++i) {
      const std::string h = "transformer.h." + std::to_string(i);
      model.blocks.push_back({norm(h + ".ln_1", width), conv1d(h + ".attn.c_attn", 3 * width, width),
                              conv1d(h + ".attn.c_proj", width, width), norm(h + ".ln_2", width),
                              conv1d(h + ".mlp.c_fc", config.inner, width),
                              conv1d(h + ".mlp.c_proj", width, config.inner)});
    }
    if (checkpoint_.contains(in_file("transformer.h." + std::to_string(config.layers) + ".ln_1.weight"))) {
      throw std::runtime_error(source_.folder + ": the weights have more than the " + std::to_string(config.layers) +
                               " layer(s) that config.json gives");
    }
    model.final_norm = norm("transformer.ln_f", width);
    if (const auto rest = adapter_ ? adapter_->unreached(modules_) : std::vector<std::string>(); !rest.empty()) {
      throw std::runtime_error(source_.adapter + ": the model has no module for " + std::to_string(rest.size()) +
                               " of its entries, such as " + rest[0] + "; was it made for another model?");
    }
    model.adapter_file = adapter_;
    model.bytes = bytes_;
    return model;
  }

 private:
  enum class Kind { conv1d, table, head };

  // The tables stay dense, as in published quantized models.
  void load_tables(Model& model) {
    const Config& config = model.config;
    const bool as_stored = std::holds_alternative<AsStored>(format_.encoding);
    const Encoding encoding = as_stored ? format_.encoding : DType::f16;
    const Matrix tokens = matrix("transformer.wte", config.vocabulary, config.width);
    const Matrix head = config.tied && !has_own_head() ? tokens : matrix("lm_head", config.vocabulary, config.width);
    const Matrix positions = matrix("transformer.wpe", config.positions, config.width);
    model.tokens = adapted("transformer.wte", Kind::table, {tokens, {}, {}});
    model.positions = adapted("transformer.wpe", Kind::table, {positions, {}, {}});
    model.head = adapted("lm_head", Kind::head, {head, {}, {}});
    const bool still_tied = model.head.weight.owner == model.tokens.weight.owner;
    encode("transformer.wte", model.tokens, encoding);
    encode("transformer.wpe", model.positions, encoding);
    if (still_tied) {
      model.head.weight = model.tokens.weight;
    } else {
      encode("lm_head", model.head, encoding);
    }
  }

  // As in transformers, a stored head that differs from the table of tokens counts, whatever the config says.
  bool has_own_head() const {
    if (!checkpoint_.contains("lm_head.weight")) return checkpoint_.contains("lm_head.qweight");
    const scant::View head = or_throw(checkpoint_.tensor("lm_head.weight"));
    const scant::Result<scant::View> tokens = checkpoint_.tensor(in_file("transformer.wte.weight"));
    if (!tokens.ok() || head.dtype() != tokens->dtype() || head.shape() != tokens->shape()) return true;
    const auto bytes = static_cast<std::size_t>(head.size() * scant::size_of(head.dtype()));
    return std::memcmp(head.data(), tokens->data(), bytes) != 0;
  }

  // GPT-2 stores these as [in, out], and layer() gives them as [out, in].
  Layer conv1d(const std::string& module, int64_t out, int64_t in) {
    const Matrix weight = matrix(module, out, in);
    Layer layer = adapted(module, Kind::conv1d, {weight, floats(module + ".bias", out), {}});
    encode(module, layer, format_.encoding);
    return layer;
  }

  Norm norm(const std::string& module, int64_t width) {
    Norm norm{floats(module + ".weight", width), floats(module + ".bias", width)};
    if (const scant::io::AdapterEntry found = entry(module); !found.empty()) {
      fuse(found, scant::view(norm.weight, {width}), norm.bias, false);
    }
    return norm;
  }

  // A pair of factors runs on top of the weight, so quantizing loses none of it. Anything more, such as DoRA's
  // magnitude or a trained bias, is fused into an f32 copy first.
  Layer adapted(const std::string& module, Kind kind, Layer layer) {
    const scant::io::AdapterEntry found = entry(module);
    if (found.empty()) return layer;
    const scant::Operand& w = layer.weight.operand;
    const int64_t out = kind == Kind::table ? w.cols() : w.rows();
    const int64_t in = kind == Kind::table ? w.rows() : w.cols();
    if (found.is_plain()) {
      layer.adapter = or_throw(found.slot(source_.strength));
      if (layer.adapter.out() == out && layer.adapter.in() == in) return layer;
      throw std::runtime_error(source_.adapter + ": " + found.stem() + " is for a layer of " +
                               scant::to_string({layer.adapter.out(), layer.adapter.in()}) + ", but the model's is " +
                               scant::to_string({out, in}));
    }
    const auto wide = std::make_shared<scant::Tensor>(or_throw(scant::Tensor::zeros(DType::f32, {w.rows(), w.cols()})));
    or_throw(scant::dequantize(ctx_, w, wide->view()));
    if (kind == Kind::head) layer.bias.resize(static_cast<std::size_t>(out));  // the entry may give it one
    fuse(found, kind == Kind::table ? wide->view().transposed() : wide->view(), layer.bias, kind != Kind::head);
    layer.weight = {wide->view(), wide};
    return layer;
  }

  void fuse(const scant::io::AdapterEntry& found, const scant::MutView& w, std::vector<float>& bias,
            bool stored_transposed) const {
    scant::io::EntryFuseOptions options;
    options.strength = source_.strength;
    options.transposed = stored_transposed;
    if (!bias.empty()) options.bias = options.fused_bias = scant::view(bias, {w.shape()[0]});
    const scant::Status status = scant::io::fuse_entry(ctx_, w, found, w, options);
    if (!status.ok()) throw std::runtime_error(source_.adapter + ": " + status.message());
  }

  void encode(const std::string& module, Layer& layer, const Encoding& encoding) try {
    layer.weight = encoded(ctx_, layer.weight, encoding);
    bytes_ += layer.weight.operand.bytes();
  } catch (const scant::Error& error) {
    throw std::runtime_error(module + " cannot run as " + format_.name + ": " + error.what());
  }

  scant::io::AdapterEntry entry(const std::string& module) {
    modules_.emplace_back(module);
    return adapter_ ? or_throw(adapter_->entry(module)) : scant::io::AdapterEntry();
  }

  Matrix matrix(const std::string& module, int64_t rows, int64_t cols) const {
    const auto layer = std::make_shared<scant::io::Layer>(or_throw(checkpoint_.layer(in_file(module))));
    check_shape(module, {layer->weight().rows(), layer->weight().cols()}, {rows, cols});
    return {layer->weight(), layer};
  }

  std::vector<float> floats(const std::string& name, int64_t size) {
    const scant::View stored = or_throw(checkpoint_.tensor(in_file(name)));
    check_shape(name, stored.shape(), {size});
    std::vector<float> values(static_cast<std::size_t>(size));
    or_throw(scant::cast(ctx_, stored, scant::view(values, {size})));
    bytes_ += size * scant::size_of(DType::f32);
    return values;
  }

  // OpenAI's own files leave out "transformer.".
  std::string in_file(const std::string& name) const {
    const std::string_view head = "transformer.";
    const bool bare = checkpoint_.contains("wte.weight") && name.compare(0, head.size(), head) == 0;
    return bare ? name.substr(head.size()) : name;
  }

  void check_shape(const std::string& name, const scant::Dims& got, const scant::Dims& need) const {
    if (got == need) return;
    throw std::runtime_error(source_.folder + ": " + in_file(name) + " is " + scant::to_string(got) +
                             ", but config.json makes it " + scant::to_string(need));
  }

  const scant::Context& ctx_;
  const Source& source_;
  const Format& format_;
  scant::io::Checkpoint checkpoint_;
  std::shared_ptr<scant::io::Adapter> adapter_;
  std::vector<scant::io::Module> modules_;  // all that were asked for
  int64_t bytes_ = 0;
};

}  // namespace

Model load_model(const scant::Context& ctx, const Source& source, const Config& config, const Format& format) {
  return Loader(ctx, source, format).load(config);
}

}  // namespace gpt2
