// Replaces a file in one step: readers, and a crash, see either all of the old bytes or all of the new.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "scant/core/buffer.hpp"
#include "scant/core/math.hpp"
#include "scant/io/file.hpp"

namespace scant::detail {

// Calls make() with temporary names in the folder of `beside` until one is free, and leaves `name` empty if it fails.
// The names leave out the target's own, which may already have the maximum length.
template <class Make>
std::error_code make_temporary(const std::string& beside, std::string& name, const Make& make) {
  for (int attempt = 0;; ++attempt) {
    name = folder_of(beside) + ".scant-" + std::to_string(os::process_id()) + "-" + std::to_string(attempt) + ".tmp";
    const std::error_code error = make();
    if (error) name.clear();
    if (error != std::errc::file_exists || attempt == 10000) return error;
  }
}

// Call begin(), append(), finish() and commit(). Until commit() succeeds, the destructor removes the temporary file.
// A symbolic link is itself replaced: other links may share its target, as the revisions in a Hugging Face cache do.
class FileReplacement {
 public:
  explicit FileReplacement(std::string path) : path_(std::move(path)) {}
  ~FileReplacement() {
    file_.close();
    for (const std::string* name : {&temporary_, &backup_}) {
      if (!name->empty()) os::remove(*name);
    }
  }

  const std::string& path() const { return path_; }
  const std::string& temporary() const { return temporary_; }

  Status begin(int64_t total_bytes) {
    os::FileInfo old;
    const std::error_code unread = old.read(path_);
    if (unread && !is_absent(unread)) return check("write", unread);
    if (const char* kind = unread ? nullptr : old.other_kind())
      return fail(StatusCode::io_error, path_, ": is ", kind, ", not a regular file");
    if (!unread) SCANT_DETAIL_TRY(check("write", os::check_replaceable(path_, old)));
    if (static_cast<uint64_t>(total_bytes) > os::max_file_bytes())
      return check("write", make_error_code(std::errc::file_too_large));
    SCANT_DETAIL_TRY(buffer_.reserve("write", buffer_bytes));
    const auto create = [&] { return file_.create(temporary_, unread ? nullptr : &old, path_); };
    return check("create a file in its folder", make_temporary(path_, temporary_, create));
  }

  Status append(const void* bytes, int64_t count) {
    if (used_ + count > buffer_bytes) SCANT_DETAIL_TRY(flush());
    if (count >= buffer_bytes) return write_all(bytes, count);
    std::memcpy(static_cast<char*>(buffer_.data()) + used_, bytes, static_cast<std::size_t>(count));
    used_ += count;
    return {};
  }

  // Puts the bytes on the disk, still under the temporary name.
  Status finish() {
    SCANT_DETAIL_TRY(flush());
    return check("write", file_.sync_and_close());
  }

  // False if the old file may differ from the finished one.
  bool changes_nothing() const {
    const Result<MappedFile> old = MappedFile::open(path_);
    const Result<MappedFile> made = MappedFile::open(temporary_);
    return old.ok() && made.ok() && old->bytes() == made->bytes();
  }

  Status commit() {
    SCANT_DETAIL_TRY(check("replace", os::rename(temporary_, path_)));
    temporary_.clear();
    sync_folder();
    return {};
  }

  // Gives the old file a second name, from which restore() can bring it back. Not every file system has hard links.
  const std::string& keep_old() {
    was_absent_ = !path_exists(path_);
    make_temporary(path_, backup_, [this] { return os::link(path_, backup_); });
    return backup_;
  }

  bool restore() {
    const bool restored = was_absent_ ? !os::remove(path_) : !backup_.empty() && !os::rename(backup_, path_);
    if (restored) backup_.clear();
    sync_folder();
    return restored;
  }

  // Leaves the temporary file and the old one on the disk.
  void abandon() {
    temporary_.clear();
    backup_.clear();
  }

 private:
  static constexpr int64_t buffer_bytes = int64_t{1} << 20;

  Status check(const char* action, std::error_code error) const {
    return error ? system_failure(path_, action, error) : Status();
  }

  // The file is in place by now, so a folder that cannot be synced is no failure.
  void sync_folder() const { os::File::sync_folder(folder_of(path_)); }

  Status flush() { return write_all(buffer_.data(), std::exchange(used_, 0)); }

  Status write_all(const void* bytes, int64_t count) {
    for (int64_t done = 0; done < count;) {
      const int64_t step = min(count - done, int64_t{1} << 30);  // macOS refuses 2 GiB
      SCANT_DETAIL_TRY(check("write", file_.write(static_cast<const char*>(bytes) + done, step, done)));
    }
    return {};
  }

  std::string path_;
  std::string temporary_;
  std::string backup_;
  bool was_absent_ = false;
  os::File file_;
  Buffer buffer_;
  int64_t used_ = 0;
};

inline Status stage_text(FileReplacement& file, const std::string& text) {
  const auto size = static_cast<int64_t>(text.size());
  SCANT_DETAIL_TRY(file.begin(size));
  SCANT_DETAIL_TRY(file.append(text.data(), size));
  return file.finish();
}

}  // namespace scant::detail
