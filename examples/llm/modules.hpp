// Reads the modules of a checkpoint, with an adapter's entries for them. Names are those of transformers and PEFT.
#pragma once

#include <memory>
#include <scant/io.hpp>
#include <string>
#include <vector>

#include "load.hpp"

namespace llm {

class Modules {
 public:
  // How a module's weight lies in PyTorch: [out, in], GPT-2's [in, out], or a row for each index.
  enum class Kind { linear, conv1d, table };

  // It notes in `model` what the modules' views point into, and their bytes. `tokens` names the table of tokens.
  Modules(const scant::Context& ctx, const Source& source, const std::string& tokens, Model& model);

  bool contains(const std::string& name) const { return checkpoint_.contains(in_file(name)); }
  bool is_head_tied() const { return is_head_tied_; }

  std::vector<float> floats(const std::string& name, int64_t size);
  Norm norm(const std::string& module, int64_t width, bool has_bias);
  // As the file holds it, or in f32 if an entry had to be fused into it.
  Layer layer(const std::string& module, Kind kind, const scant::Dims& shape, bool has_bias);
  // Those of a block's module "mlp", without their router.
  Experts experts(const std::string& module, const Format& format);
  // Converted and repacked.
  scant::Weight ready(const std::string& module, const scant::Weight& weight, const Format& format);

  void check_adapter_is_used() const;

 private:
  // A slot for each expert.
  using Slots = std::vector<scant::LoraSlot>;

  bool has_own_head() const;
  std::string in_file(const std::string& name) const;
  void check_shape(const std::string& name, const scant::Dims& got, const scant::Dims& need) const;
  std::vector<float> widened(const std::string& name, const scant::View& stored, int64_t size);
  scant::io::AdapterEntry entry(const std::string& module);
  scant::LoraSlot slot(const scant::io::AdapterEntry& found, int64_t out, int64_t in) const;
  void fuse(const scant::io::AdapterEntry& found, const scant::MutView& w, std::vector<float>& bias, Kind kind) const;
  scant::ExpertWeights projection(const std::string& module, const scant::io::Experts& owner,
                                  const scant::io::ExpertProjection& stored, const Format& format);
  Slots expert_slots(const std::string& module, const char* stack, int64_t out, int64_t in, const char* each,
                     int64_t first, int64_t count);
  scant::LoraTable table_of(Slots slots, int64_t first_col, int64_t cols);

  template <class T>
  const T& keep(T value) {
    const auto kept = std::make_shared<const T>(std::move(value));
    model_.memory.push_back(kept);
    return *kept;
  }

  const scant::Context& ctx_;
  const Source& source_;
  std::string tokens_;
  Model& model_;
  scant::io::Checkpoint checkpoint_;
  bool is_head_tied_;
  const scant::io::Adapter* adapter_ = nullptr;
  std::vector<scant::io::Module> asked_;
};

}  // namespace llm
