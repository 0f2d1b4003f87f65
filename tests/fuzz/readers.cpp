// libFuzzer's targets for the readers: scant_fuzz --target=NAME --folder=SCRATCH [libFuzzer's options].
// Whatever the files hold, a reader must refuse them by name, or give only what is sound and lies inside them.
#include <cmath>
#include <cstring>

#include "folder.hpp"
#include "mutator.hpp"
#include "scant/io/adapter/adapter.hpp"
#include "scant/io/adapter/loradict_file.hpp"
#include "scant/io/checkpoint/checkpoint.hpp"
#include "scant/reference/quant.hpp"

namespace scant::fuzz {
namespace {

std::string folder;
volatile float sink;

bool accepted(const Status& status) {
  require(status.ok() || detail::starts_with(status.message(), folder), "a refusal names its file:", status.message());
  return status.ok();
}

// Reads the first and the last element.
void touch(const View& v) {
  require(v.defect() == nullptr, "a view is sound");
  if (v.size() == 0) return;
  int64_t last = 0;
  for (int axis = 0; axis < v.rank(); ++axis) last += (v.shape()[axis] - 1) * v.strides()[axis];
  const auto* bytes = static_cast<const uint8_t*>(v.data());
  sink = static_cast<float>(bytes[0] + bytes[(last + 1) * size_of(v.dtype()) - 1]);
}

// Decodes the corners.
void touch_matrix(const Operand& weight) {
  if (weight.rows() == 0 || weight.cols() == 0) return;
  const Status usable = detail::check_operand("matmul", "w", weight, Device{});
  require(usable.ok(), "the ops take a layer:", usable.message());
  const detail::Matrix m = detail::matrix_of(weight);
  for (const int64_t row : {int64_t{0}, m.rows - 1}) {
    for (const int64_t col : {int64_t{0}, m.cols - 1}) {
      sink = detail::code_value(m, row, col) * detail::reference::scale_value(m, row, col) * m.global();
    }
  }
}

void touch_layer(const Result<io::Layer>& layer) {
  if (!accepted(layer.status())) return;
  const Operand& w = layer->weight();
  for (const View& v : {w.data(), w.scale(), w.global_scale(), w.qzeros(), w.g_idx()}) touch(v);
  touch(layer->input_scale());
  touch(layer->bias());
  if (layer->bias().present()) {
    require(layer->bias().shape() == (w.experts() != 0 ? Dims{w.experts(), w.rows()} : Dims{w.rows()}), "a bias fits");
  }
  touch_matrix(w.experts() != 0 ? *w.expert(w.experts() - 1) : w);
}

void touch_dict(const LoraDict& dict) {
  detail::walk_dict(dict, "", [](const std::string& /*path*/, const LoraDict& node) {
    touch(node.view());
    return true;
  });
}

void read_checkpoint() {
  const Result<io::Checkpoint> model = io::Checkpoint::open(folder);
  if (!accepted(model.status())) return;
  require(std::is_sorted(model->names().begin(), model->names().end()), "the names are sorted");
  for (const std::string& each : model->names()) {
    const Result<View> tensor = model->tensor(each);
    require(model->contains(each) && tensor.code() != StatusCode::not_found, "a listed tensor is there");
    if (accepted(tensor.status())) touch(*tensor);
  }
  io::LayerOptions stated;
  stated.nibbles = Nibbles::high_first;
  stated.swizzle = Swizzle::tile_32_4_4;
  stated.input_first = true;
  for (const std::string& prefix : model->layers()) {
    const Result<io::Layer> layer = model->layer(prefix);
    touch_layer(layer);
    if (layer.code() == StatusCode::invalid_argument) touch_layer(model->layer(prefix, stated));
  }
  if (const Result<io::Experts> experts = model->experts("moe"); accepted(experts.status())) {
    require(experts->size() > 0 && experts->up().biases.size() == experts->down().weights.size(), "experts are whole");
    for (const Operand& w : {experts->up().weights.back(), experts->down().weights.back()}) touch_matrix(w);
  }
}

void read_safetensors() {
  read_checkpoint();
  const Result<LoraDict> dict = io::read_loradict(folder + "model.safetensors", {true});
  if (accepted(dict.status())) touch_dict(*dict);
}

void touch_entry(const io::AdapterEntry& entry) {
  const io::AdapterParts& p = entry.parts();
  for (const View& v :
       {p.down, p.up, p.up_bias, p.magnitude, p.diff, p.diff_bias, p.weight, p.bias, p.tokens, p.token_rows})
    touch(v);
  require(p.tokens.size() == (p.token_rows.present() ? p.token_rows.shape()[0] : 0), "each trained token has an id");
  for (int i = 0; i < 2 && p.product != nullptr; ++i) {
    const io::ProductFactor& f = i == 0 ? p.product->w1 : p.product->w2;
    for (const View& v : {f.whole, f.up, f.down, f.core}) touch(v);
    require(f.whole.present() ? f.whole.rank() == 2 : f.up.shape()[1] == f.down.shape()[0], "a factor is a matrix");
  }
  // An empty stack may claim any number of experts.
  if (p.experts != 0 && p.up.size() != 0) {
    const Result<io::ExpertSlots> experts =
        entry.expert_slots({p.experts, p.up.shape()[1], p.down.shape()[2]}, {1, false});
    require(experts.ok() && experts->slots().back().rank() == p.down.shape()[1], "each expert has a slot");
  }
  require(std::isfinite(p.scale), "a scale is finite");
  const Result<LoraSlot> slot = entry.slot();
  require(entry.is_plain() || !slot.ok(), "a slot leaves nothing out");
}

void read_adapter() {
  io::AdapterOptions options;
  options.tied_head = "lm_head";
  Result<io::Adapter> adapter = io::Adapter::open(folder, options);
  options.skip_unsupported = true;
  if (adapter.code() == StatusCode::unsupported) adapter = io::Adapter::open(folder, options);
  if (!accepted(adapter.status())) return;
  std::vector<io::Module> modules{"m", "h.0.q", "lm_head", "m.modulation", {"m", io::Component::text_encoder}};
  modules.insert(modules.end(), adapter->stems().begin(), adapter->stems().end());
  require(adapter->unreached(modules).size() < std::max<std::size_t>(adapter->stems().size(), 1),
          "stems reach entries");
  for (const io::Module& each : modules) {
    const Result<io::AdapterEntry> entry = adapter->entry(each);
    if (accepted(entry.status())) touch_entry(*entry);
  }
  if (const Result<LoraDict> dict = adapter->dict(); dict.ok()) touch_dict(*dict);
}

struct Target {
  std::string_view name;
  void (*read)();
  std::vector<const char*> files;
};

const Target targets[] = {
    {"safetensors", read_safetensors, {"model.safetensors"}},
    {"index", read_checkpoint, {"model.safetensors.index.json", "a", "b", "m-00001-of-00002.safetensors"}},
    {"quantization",
     read_checkpoint,
     {"model.safetensors", "config.json", "quantize_config.json", "hf_quant_config.json"}},
    {"adapter", read_adapter, {"adapter_model.safetensors", "adapter_config.json"}}};

const Target* target = nullptr;
Mutator mutator;

}  // namespace

extern "C" {

// AddressSanitizer cannot see a read past the end of a mapped file, so here a mapping is a copy on the heap.
void* __wrap_mmap(void* /*at*/, std::size_t size, int /*access*/, int /*flags*/, int fd, off_t offset) {
  void* copy = std::malloc(size);
  require(::pread(fd, copy, size, offset) == static_cast<ssize_t>(size), "read a file");
  return copy;
}

int __wrap_munmap(void* copy, std::size_t /*size*/) {
  std::free(copy);
  return 0;
}

int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (int i = 1; i < *argc; ++i) {
    std::string_view value = (*argv)[i];
    const std::string_view option = take_until(value, "=");
    if (option == "-dict") mutator.learn_words(std::string(value));
    if (option == "--folder") folder = std::string(value) + "/";
    for (const Target& each : targets) {
      if (option == "--target" && value == each.name) target = &each;
    }
  }
  if (target != nullptr && !folder.empty() && detail::is_folder(folder)) return 0;
  std::fputs("usage: scant_fuzz --target=safetensors|index|quantization|adapter --folder=EMPTY_FOLDER ...\n", stderr);
  std::exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  fill_folder(folder, target->files, {reinterpret_cast<const char*>(data), size});
  target->read();
  return 0;
}

std::size_t LLVMFuzzerMutate(uint8_t* data, std::size_t size, std::size_t max_size);

std::size_t LLVMFuzzerCustomMutator(uint8_t* data, std::size_t size, std::size_t max_size, unsigned seed) {
  if (seed % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string text(reinterpret_cast<const char*>(data), size);
  mutator.mutate(text, seed / 4);
  size = std::min(text.size(), max_size);
  std::memcpy(data, text.data(), size);
  return size;
}
}

}  // namespace scant::fuzz
