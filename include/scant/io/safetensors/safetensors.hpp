// One memory-mapped safetensors file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/file.hpp"
#include "scant/io/safetensors/header.hpp"

namespace scant::io {

// Copies share the mapping, and views stay valid while any copy lives. It never changes, so threads may share it.
class Safetensors {
 public:
  // Checks the whole header, and reads no tensor. The file must not be shortened or rewritten in place while mapped.
  static Result<Safetensors> open(const std::string& path) {
    Result<detail::MappedFile> file = detail::MappedFile::open(path);
    if (!file.ok()) return file.status();
    Result<detail::SafetensorsHeader> header = detail::HeaderReader(path).read_from(file->bytes());
    if (!header.ok()) return header.status();
    return Safetensors(std::make_shared<const State>(State{path, std::move(*file), std::move(*header)}));
  }

  // Moving copies too, so that no object is ever left without a file.
  Safetensors(const Safetensors&) = default;
  Safetensors& operator=(const Safetensors&) = default;

  const std::string& path() const { return state_->path; }
  // Sorted.
  const std::vector<std::string>& names() const { return state_->header.names; }
  const std::map<std::string, std::string>& metadata() const { return state_->header.metadata; }

  bool contains(std::string_view name) const { return std::binary_search(names().begin(), names().end(), name); }

  // Points into the mapping, at any alignment. F4 comes as u8, with its last size halved.
  Result<View> tensor(std::string_view name) const {
    const auto found = std::lower_bound(names().begin(), names().end(), name);
    if (found == names().end() || *found != name) {
      return detail::fail(StatusCode::not_found, path(), ": has no tensor ", detail::in_quotes(name));
    }
    return state_->header.tensors[static_cast<std::size_t>(found - names().begin())];
  }

  // Fails if path() has come to name another file. Configs that were read since open() may then be that file's.
  Status check_not_replaced() const {
    if (state_->file.is_at(path())) return {};
    return detail::fail(StatusCode::io_error, path(), ": was replaced or removed while it was open; open it again");
  }

  // Takes a tensor's pages out of the process's resident memory, as after converting it. It stays valid, and is read
  // from the file again if it is used. A view that lies elsewhere is left alone.
  void release(const View& tensor) const { state_->file.release(tensor); }

 private:
  struct State {
    std::string path;
    detail::MappedFile file;
    detail::SafetensorsHeader header;
  };

  explicit Safetensors(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace scant::io
