// Adapter files for tests, and their effect on a layer.
#pragma once

#include <string>
#include <vector>

#include "io/layers.hpp"
#include "ops/lora/dicts.hpp"
#include "scant/io.hpp"

namespace scant::test {

inline const std::string peft_stem = "base_model.model.m";

inline Stored stored_as(const std::string& name, const std::vector<int64_t>& shape, const Floats& values = {1}) {
  return {name, "F32", shape, bytes_in(tensor_of(Dims::from(shape.data(), shape.size()), values).view())};
}

inline Tensors operator+(Tensors tensors, const Tensors& more) {
  tensors.insert(tensors.end(), more.begin(), more.end());
  return tensors;
}

// For a layer with 2 inputs and 3 outputs. All ones, so each element of its update is rank * scale.
inline Tensors pair_at(const std::string& stem, int64_t rank = 2) {
  return {stored_as(stem + ".lora_A.weight", {rank, 2}), stored_as(stem + ".lora_B.weight", {3, rank})};
}

// The same, with a scale of 1, under PEFT's prefix, where a pair needs an alpha.
inline Tensors peft_pair(int64_t rank = 2) {
  return pair_at(peft_stem, rank) + scalar(peft_stem + ".alpha", static_cast<float>(rank));
}

// The header's metadata as diffusers writes it.
inline std::string diffusers_metadata(const std::string& json) {
  return R"({"format":"pt","lora_adapter_metadata":)" + detail::Json(json).dump() + "}";
}

// What a slot adds to an [out, in] weight.
inline Floats update_of(const Result<LoraSlot>& slot) {
  EXPECT_TRUE(slot.ok()) << slot.message();
  if (!slot.ok()) return {};
  const LoraTensor w = tensor_of({slot->out(), slot->in()}, {0});
  const Status status = fuse_lora(default_context(), w.view(), *slot, w.mut_view());
  EXPECT_TRUE(status.ok()) << status.message();
  return floats_in(w.view());
}

// A weight of this stored shape with the entry fused into it. If it is `transposed`, it is stored as [in, out].
inline Floats fused_onto(const io::AdapterEntry& entry, const Dims& shape, const Floats& base = {0}, float strength = 1,
                         bool transposed = false) {
  const LoraTensor stored = tensor_of(shape, base);
  const MutView w = transposed ? stored.mut_view().transposed() : stored.mut_view();
  const Status status = io::fuse_entry(default_context(), w, entry, w, {strength, {}, {}, transposed});
  EXPECT_TRUE(status.ok()) << status.message();
  return floats_in(stored.view());
}

class WithAdapter : public InScratchFolder {
 protected:
  // The tensors lie at odd addresses. An empty config is no file.
  Result<io::Adapter> open(const Tensors& tensors, const std::string& config = "", const std::string& metadata = "",
                           const io::AdapterOptions& options = {}) const {
    fs::remove(path("adapter_config.json"));
    if (!config.empty()) put("adapter_config.json", config);
    put("adapter_model.safetensors", file_of(tensors, metadata, 1));
    return io::Adapter::open(folder(), options);
  }

  // A refusal fails the test, and gives an empty entry.
  static io::AdapterEntry entry_in(const Result<io::Adapter>& adapter, const io::Module& name = "m") {
    const Result<io::AdapterEntry> entry = adapter.ok() ? adapter->entry(name) : adapter.status();
    EXPECT_TRUE(entry.ok() && !entry->empty()) << name.name << ": " << entry.message();
    return entry.ok() ? *entry : io::AdapterEntry();
  }

  static float scale_in(const Result<io::Adapter>& adapter, const io::Module& name = "m") {
    return entry_in(adapter, name).parts().scale;
  }
};

}  // namespace scant::test
