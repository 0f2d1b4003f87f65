// Replaces a folder's weights and their configs, so that no loader ever finds one version's beside the other's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scant/io/safetensors/shards.hpp"
#include "scant/io/safetensors/write.hpp"

namespace scant::detail {

// No call renames several files at once. So a notice first takes the weights' place, then the configs are renamed, and
// last the weights. Every loader refuses the notice; if the weights were absent, it would look for others.
class FolderReplacement {
 public:
  // `folder` ends in a slash.
  FolderReplacement(const char* op, std::string folder) : op_(op), folder_(std::move(folder)) {}

  Status add_config(const char* name, const std::string& text) {
    SCANT_DETAIL_TRY(check_json_readable(op_, name, text));
    return stage_text(files_.emplace_back(folder_ + name), text);
  }

  Status commit(const char* weights_name, const std::vector<io::NamedView>& tensors,
                const std::map<std::string, std::string>& metadata) {
    FileReplacement& weights = files_.emplace_back(folder_ + weights_name);
    SCANT_DETAIL_TRY(stage_safetensors(op_, weights, tensors, metadata));
    os::File lock;
    SCANT_DETAIL_TRY(wait_for(lock));
    if (std::all_of(files_.begin(), files_.end() - 1, [](const auto& config) { return config.changes_nothing(); })) {
      return weights.commit();
    }
    FileReplacement notice(weights.path());
    SCANT_DETAIL_TRY(stage_text(notice, keep_old_files()));
    SCANT_DETAIL_TRY(notice.commit());
    for (std::size_t done = 0; done < files_.size(); ++done) {
      if (const Status status = files_[done].commit(); !status.ok()) return roll_back(done, status);
    }
    return {};
  }

 private:
  // Waits for another writer, where the file system has locks. It gives up after 10 s, since our own caller may be the
  // one who holds the lock.
  Status wait_for(os::File& lock) const {
    for (int waited_ms = 0; !lock.try_lock_folder(folder_); ++waited_ms) {
      if (waited_ms == 10'000)
        return fail(StatusCode::io_error, folder_, ": stays locked by another writer; save again");
      os::sleep_a_millisecond();
    }
    return {};
  }

  // Keeps a hard link to each old file, and returns a notice that names both versions.
  std::string keep_old_files() {
    std::string text(unfinished_save_notice);
    text += "To get either version, rename its files in this order.\n";
    for (FileReplacement& file : files_) {
      const std::string& old = file.keep_old();
      text += file.path().substr(folder_.size()) + ": new " + file.temporary().substr(folder_.size()) +
              " (unless in place), old " + (old.empty() ? "none" : old.substr(folder_.size())) + "\n";
    }
    return text;
  }

  Status roll_back(std::size_t configs_done, const Status& cause) {
    bool restored = true;
    for (std::size_t i = 0; i < configs_done; ++i) restored = restored && files_[i].restore();
    if (restored && files_.back().restore()) return cause;
    for (FileReplacement& file : files_) file.abandon();
    return fail(cause.code(), cause.message(), "; save again, or read the text that is now in ", files_.back().path());
  }

  const char* op_;
  std::string folder_;
  std::deque<FileReplacement> files_;  // the weights are last
};

// Refuses a folder with a file for which is_in_the_way(name) holds. It is never deleted, since it may be the only copy.
template <class Test>
Status check_no_other_model(const char* op, const std::string& folder, const Test& is_in_the_way) {
  const Result<std::vector<std::string>> names = list_folder(folder);
  if (!names.ok()) return names.status();
  const auto other = std::find_if(names->begin(), names->end(), is_in_the_way);
  if (other == names->end()) return {};
  return refuse(op, folder, " holds ", in_quotes(*other),
                " of another model, which loaders would mix with this one; remove it, or choose another folder");
}

// Whether the path names a safetensors file with a tensor whose name has this part.
inline bool has_tensor_with(const std::string& path, std::string_view part) {
  if (!ends_with(path, ".safetensors")) return false;
  const Result<io::Safetensors> file = io::Safetensors::open(path);
  const auto has_part = [&](const std::string& name) { return name.find(part) != std::string::npos; };
  return file.ok() && std::any_of(file->names().begin(), file->names().end(), has_part);
}

// Makes the folder if its parent exists, and calls fill() with its name and a slash. A failure removes a new folder.
template <class Fill>
Status write_in_folder(const std::string& folder, const Fill& fill) {
  std::error_code error;
  const bool made = std::filesystem::create_directory(os::native(folder), error);
  if (error && error != std::errc::file_exists) return system_failure(folder, "create", error);
  Status written = fill(ends_with(folder, "/") ? folder : folder + "/");
  if (made && !written.ok()) std::filesystem::remove(os::native(folder), error);
  return written;
}

}  // namespace scant::detail
