// The tensors of a model under one list of names, whether they lie in one file or in shards with an index.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/config.hpp"
#include "scant/io/names.hpp"
#include "scant/io/safetensors/safetensors.hpp"

namespace scant::detail {

// Whether the name is like model-00002-of-00005.safetensors, with a count above 1.
inline bool names_one_of_many(std::string_view path) {
  constexpr std::string_view extension = ".safetensors";
  if (!ends_with(path, extension)) return false;
  path.remove_suffix(extension.size());
  const std::size_t digits = path.find_last_not_of("0123456789") + 1;
  if (digits == path.size() || !ends_with(path.substr(0, digits), "-of-")) return false;
  return path.find_first_not_of('0', digits) != path.size() - 1 || path.back() != '1';
}

// The file or index that holds a folder's model. `folder` ends in a slash.
inline Result<std::string> model_in_folder(const std::string& folder) {
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
                            "diffusion_pytorch_model.safetensors.index.json"}) {
    if (path_exists(folder + usual)) return folder + usual;
  }
  const Result<std::vector<std::string>> names = list_folder(folder);
  if (!names.ok()) return names.status();
  for (const char* extension : {".safetensors.index.json", ".safetensors"}) {
    std::vector<std::string> found;
    for (const std::string& each : *names) {
      if (ends_with(each, extension)) found.push_back(each);
    }
    if (found.empty()) continue;
    if (names_one_of_many(found[0])) {
      return fail(StatusCode::not_found, folder, ": holds the shard ", in_quotes(found[0]),
                  ", but no index; add model.safetensors.index.json");
    }
    if (found.size() == 1) return folder + found[0];
    return refuse("open", folder, " holds ", found.size(), " models, among them ", in_quotes(found[0]), " and ",
                  in_quotes(found[1]), "; pass the path of one");
  }
  return fail(StatusCode::not_found, folder,
              ": holds no .safetensors file or index; pickles (.bin, .pt) and GGUF files are not read");
}

// A shard's name without its "." parts, or empty if it is not a path inside the index's folder. Links are not
// examined: in a Hugging Face cache, every shard is a link that leads outside.
inline std::string shard_inside_folder(std::string_view shard) {
  if (starts_with(shard, "/") || shard.find('\0') != std::string_view::npos) return {};
  std::string clean;
  while (!shard.empty()) {
    const std::string_view part = shard.substr(0, shard.find('/'));
    if (part == ".." || part.find_first_of(os::separators) != std::string_view::npos) return {};
    if (!part.empty() && part != ".") clean.append(clean.empty() ? "" : "/").append(part);
    shard.remove_prefix(std::min(part.size() + 1, shard.size()));
  }
  return clean;
}

class Shards {
 public:
  static Result<Shards> open(const std::string& path) {
    SCANT_DETAIL_TRY(check_path("open", path));
    Shards shards;
    shards.path_ = path;
    if (is_folder(path)) {
      const Result<std::string> model = model_in_folder(ends_with(path, "/") ? path : path + "/");
      if (!model.ok()) return model.status();
      shards.path_ = *model;
    }
    SCANT_DETAIL_TRY(ends_with(shards.path_, ".json") ? shards.open_index() : shards.open_file());
    return shards;
  }

  // The one file, or the index.
  const std::string& path() const { return path_; }
  const std::vector<io::Safetensors>& files() const { return files_; }
  // Sorted.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(std::string_view name) const { return std::binary_search(names_.begin(), names_.end(), name); }
  // Like names(), but for one shard, those of its whole model as the index or the shards beside it give them.
  const std::vector<std::string>& model_names() const { return model_names_.empty() ? names_ : model_names_; }
  bool in_model(std::string_view name) const {
    return std::binary_search(model_names().begin(), model_names().end(), name);
  }
  // Whether this is one shard of several, and neither an index nor the other shards say what those hold.
  bool partial() const { return model_names_.empty() && names_one_of_many(path_); }

  // For messages: the file that holds the tensor, or path() if none does.
  const std::string& path_of(std::string_view name) const { return contains(name) ? file_of(name).path() : path_; }

  Result<View> tensor(std::string_view name) const {
    if (!contains(name)) return fail(StatusCode::not_found, path_, ": has no tensor ", in_quotes(name));
    return file_of(name).tensor(name);
  }

 private:
  using Places = std::map<std::string, std::size_t>;  // from a name to an index into files_

  const io::Safetensors& file_of(std::string_view name) const {
    const auto found = std::lower_bound(names_.begin(), names_.end(), name);
    return files_[places_[static_cast<std::size_t>(found - names_.begin())]];
  }

  Status open_file() {
    const Result<io::Safetensors> file = io::Safetensors::open(path_);
    if (!file.ok()) return file.status();
    files_.push_back(*file);
    names_ = file->names();
    places_.assign(names_.size(), 0);
    // A folder that cannot be listed shows no index.
    const std::string folder = folder_of(path_);
    const Result<std::vector<std::string>> neighbours = list_folder(folder.empty() ? "." : folder);
    if (!neighbours.ok()) return {};
    for (const std::string& each : *neighbours) {
      if (mentions(each, {".safetensors.index."}) && ends_with(each, ".json")) {
        SCANT_DETAIL_TRY(read_names_in_index(folder + each, path_.substr(folder.size())));
      }
    }
    if (partial()) read_names_in_shards(folder, *neighbours);
    std::sort(model_names_.begin(), model_names_.end());
    return {};
  }

  // Only the full set of shards can show that a layer has no other part.
  void read_names_in_shards(const std::string& folder, const std::vector<std::string>& neighbours) {
    const std::string own = path_.substr(folder.size());
    const std::size_t of = own.rfind("-of-");
    const std::string stem = own.substr(0, own.find_last_not_of("0123456789", of - 1) + 1);
    std::vector<std::string> names;
    long count = 0;
    for (const std::string& each : neighbours) {
      if (each.size() != own.size() || !starts_with(each, stem) || !ends_with(each, own.substr(of))) continue;
      const Result<io::Safetensors> file = io::Safetensors::open(folder + each);
      if (!file.ok()) return;
      names.insert(names.end(), file->names().begin(), file->names().end());
      ++count;
    }
    if (count == std::strtol(own.c_str() + of + 4, nullptr, 10)) model_names_ = std::move(names);
  }

  // Takes the model's names from an index that lists this file. The other shards are not opened, and may be absent.
  Status read_names_in_index(const std::string& index_path, const std::string& own_name) {
    Json index;
    SCANT_DETAIL_TRY(read_json_file(index_path, index));
    const Json::object_t& weight_map = json_members(json_at(index, "weight_map"));
    const auto is_own = [&](const auto& entry) { return shard_inside_folder(json_text(entry.second)) == own_name; };
    if (std::none_of(weight_map.begin(), weight_map.end(), is_own)) return {};
    if (model_names_.empty()) model_names_ = names_;
    for (const auto& entry : weight_map) {
      // A name that a stale index puts in this file, which lacks it, is in no other shard either.
      if (!contains(entry.first) && !is_own(entry)) model_names_.push_back(entry.first);
    }
    return {};
  }

  Status open_index() {
    Json index;
    SCANT_DETAIL_TRY(read_json_file(path_, index, RepeatedKeys::refuse));
    const Json& weight_map = json_at(index, "weight_map");
    if (json_members(weight_map).empty()) return bad_file(path_, "is no shard index: it has no weight_map of tensors");
    Places opened;
    Places places;
    for (const auto& [name, shard] : json_members(weight_map)) {
      const Result<std::size_t> place = open_shard(name, shard, opened);
      if (!place.ok()) return place.status();
      places.emplace_hint(places.end(), name, *place);
    }
    // What the index forgets is listed too, or a layer could lose its scale or bias.
    for (std::size_t i = 0; i < files_.size(); ++i) {
      for (const std::string& name : files_[i].names()) {
        const std::size_t place = places.emplace(name, i).first->second;
        if (place == i || !json_at(weight_map, name).is_null()) continue;
        return bad_file(path_, "does not list tensor ", in_quotes(name), ", which has a duplicate: it is in both ",
                        files_[place].path(), " and ", files_[i].path());
      }
    }
    for (const auto& [name, place] : places) {
      names_.push_back(name);
      places_.push_back(place);
    }
    return {};
  }

  Result<std::size_t> open_shard(const std::string& name, const Json& shard, Places& opened) {
    const std::string file_name = shard_inside_folder(json_text(shard));
    if (file_name.empty()) {
      return bad_file(path_, "puts tensor ", in_quotes(name), " in ", json_shown(shard),
                      ", but a shard must be a file inside the index's folder");
    }
    const auto [entry, fresh] = opened.emplace(file_name, files_.size());
    if (fresh) {
      const Result<io::Safetensors> file = io::Safetensors::open(folder_of(path_) + file_name);
      if (file.code() == StatusCode::not_found) {
        return fail(file.code(), path_, ": the shard of tensor ", in_quotes(name), " is missing: ", file.message());
      }
      if (!file.ok()) return file.status();
      files_.push_back(*file);
    }
    if (files_[entry->second].contains(name)) return entry->second;
    return bad_file(path_, "puts tensor ", in_quotes(name), " in ", json_shown(shard), ", which does not hold it");
  }

  std::string path_;
  std::vector<io::Safetensors> files_;
  std::vector<std::string> names_;
  std::vector<std::size_t> places_;  // for each name
  std::vector<std::string> model_names_;
};

}  // namespace scant::detail
