// Paths and read-only mappings, whose errors are reported without exceptions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "scant/core/overlap.hpp"
#include "scant/io/system/system.hpp"

namespace scant::detail {

inline bool starts_with(std::string_view text, std::string_view head) { return text.substr(0, head.size()) == head; }

inline bool ends_with(std::string_view text, std::string_view tail) {
  return text.size() >= tail.size() && text.substr(text.size() - tail.size()) == tail;
}

inline std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

// Text from a file, made fit for a message: one line, of bounded length.
inline std::string printable(std::string_view text) {
  constexpr std::size_t max_length = 300;
  std::string line(text.substr(0, max_length));
  for (char& c : line) {
    if (static_cast<unsigned char>(c) < 0x20) c = '?';
  }
  return text.size() > max_length ? line + "..." : line;
}

inline std::string in_quotes(std::string_view text) { return '"' + printable(text) + '"'; }

// "path: what is wrong with its contents".
template <class... Parts>
SCANT_DETAIL_COLD Status bad_file(std::string_view path, const Parts&... parts) {
  return fail(StatusCode::invalid_file, path, ": ", parts...);
}

inline bool is_absent(std::error_code error) { return error == std::errc::no_such_file_or_directory; }

SCANT_DETAIL_COLD inline Status system_failure(std::string_view path, const char* action, std::error_code error) {
  return fail(is_absent(error) || error == std::errc::not_a_directory ? StatusCode::not_found : StatusCode::io_error,
              path, ": cannot ", action, ": ", error.message());
}

// System calls end a path at its first NUL, and would open another file than the one named.
inline Status check_path(const char* op, const std::string& path) {
  if (path.empty()) return refuse(op, "path is empty");
  if (path.find('\0') != std::string::npos) return refuse(op, "path ", in_quotes(path), " holds a NUL character");
  return {};
}

// All up to and including the last separator, so that a file name can be appended. Links are not resolved.
inline std::string folder_of(const std::string& path) { return path.substr(0, path.find_last_of(os::separators) + 1); }

// True for a dangling link too, so that opening it reports the missing file.
inline bool path_exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(os::native(path), ignored));
}

inline bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(os::native(path), ignored);
}

// Sorted, and without hidden files such as the "._" metadata that macOS leaves on other file systems.
inline Result<std::vector<std::string>> list_folder(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(os::native(folder), error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::string name = os::text_of(entry->path().filename()); name[0] != '.') names.push_back(std::move(name));
  }
  if (error) return system_failure(folder, "list", error);
  std::sort(names.begin(), names.end());
  return names;
}

// A whole regular file. It keeps no descriptor, so a checkpoint may have any number of shards.
class MappedFile {
 public:
  static Result<MappedFile> open(const std::string& path) {
    SCANT_DETAIL_TRY(check_path("open", path));
    MappedFile mapped;
    os::File file;
    if (const std::error_code error = file.open(path, mapped.info_))
      return system_failure(path, is_absent(error) && path_exists(path) ? "follow the link" : "open", error);
    if (const char* kind = mapped.info_.other_kind()) return bad_file(path, "is ", kind, ", not a regular file");
    const auto size = static_cast<std::size_t>(mapped.info_.size());
    if (size != mapped.info_.size()) return system_failure(path, "map", make_error_code(std::errc::value_too_large));
    if (size == 0) return mapped;
    if (const std::error_code error = file.map(size, mapped.mapping_)) return system_failure(path, "map", error);
    mapped.bytes_ = {static_cast<const char*>(mapped.mapping_.get()), size};
    return mapped;
  }

  std::string_view bytes() const { return bytes_; }

  bool is_at(const std::string& path) const {
    os::FileInfo info;
    return !info.read(path) && info.is_same(info_);
  }

  // Only bytes of the mapping are released. Reading `part` may have brought in its neighbours, up to a huge page's.
  void release(const Footprint& part) const {
    constexpr uintptr_t reach = 2 << 20;
    const auto first = reinterpret_cast<uintptr_t>(bytes_.data());
    const uintptr_t last = first + bytes_.size();
    if (part.begin < first || part.begin >= last) return;
    os::release_pages(std::max(part.begin, first + reach) - reach, std::min(part.end + reach, last));
  }

 private:
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
  os::FileInfo info_;
};

// The first line of the notice that replaces a folder's weights while a save replaces its configs.
inline constexpr std::string_view unfinished_save_notice = "scant has not finished saving this folder.\n";

// For messages: describes a file that is a failed download or another model format. Null if it looks like neither.
inline const char* foreign_content(std::string_view bytes) {
  if (starts_with(bytes, unfinished_save_notice)) {
    return "stands in for the weights of a save that was interrupted or is under way; save the folder again, or read "
           "this text file for where the old and the new files are";
  }
  if (starts_with(bytes, "GGUF")) return "is a GGUF file; get the model's safetensors files";
  const bool pickle = bytes.size() >= 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
  if (pickle || starts_with(bytes, "PK\x03\x04")) {
    return "is a pickle or a zip archive, as torch.save writes; convert it to safetensors";
  }
  if (starts_with(bytes, "\xEF\xBB\xBF")) bytes.remove_prefix(3);
  const std::size_t first = bytes.substr(0, 256).find_first_not_of(" \t\r\n");
  const std::string_view text = first == std::string_view::npos ? "" : bytes.substr(first);
  if (starts_with(text, "version https://git-lfs")) {
    return "is a Git LFS pointer, not the file that it stands for; run \"git lfs pull\"";
  }
  for (const char* tag : {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<?xml"}) {
    if (starts_with(text, tag)) return "is an HTML or XML page, as a failed download leaves; download the file again";
  }
  return nullptr;
}

}  // namespace scant::detail
