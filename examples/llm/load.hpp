// From a published folder, and perhaps an adapter, to a model in one format.
#pragma once

#include <optional>
#include <string>

#include "format.hpp"
#include "model.hpp"

namespace llm {

struct Source {
  std::string folder;
  std::string adapter;  // a folder or a file; empty for none
  float strength = 1;
  std::optional<Format> table_format;  // by default it follows from the format of the rest
};

Model load_model(const scant::Context& ctx, const Source& source, const Config& config, const Format& format);

}  // namespace llm
