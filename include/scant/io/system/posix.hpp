// The file calls of Linux, macOS and the BSDs.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

namespace scant::detail::os {

inline constexpr const char* separators = "/";

inline std::filesystem::path native(const std::string& path) { return path; }
inline std::string text_of(const std::filesystem::path& path) { return path.native(); }
inline std::error_code error_unless(bool succeeded) { return {succeeded ? 0 : errno, std::generic_category()}; }
inline int64_t process_id() { return ::getpid(); }
inline void sleep_a_millisecond() { ::usleep(1000); }

// Of the file that a path leads to.
struct FileInfo {
  std::error_code read(const std::string& path) { return error_unless(::stat(path.c_str(), &status) == 0); }

  uint64_t size() const { return static_cast<uint64_t>(status.st_size); }
  bool is_same(const FileInfo& other) const {
    return status.st_dev == other.status.st_dev && status.st_ino == other.status.st_ino;
  }
  // Null for a regular file.
  const char* other_kind() const {
    if (S_ISREG(status.st_mode)) return nullptr;
    if (S_ISDIR(status.st_mode)) return "a directory";
    return S_ISFIFO(status.st_mode) ? "a FIFO" : "a device or a socket";
  }

  struct stat status {};
};

// rename() checks only the folder's permissions, and would replace a file that its owner made read-only. A link is
// itself replaced, so its target may be.
inline std::error_code check_replaceable(const std::string& path, FileInfo& old) {
  if (struct stat entry{}; ::lstat(path.c_str(), &entry) != 0 || !S_ISLNK(entry.st_mode))
    return error_unless(::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0);
  old.status.st_mode |= S_IWUSR;
  return {};
}

// Writing past this size raises a signal that ends the process.
inline uint64_t max_file_bytes() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

class File {
 public:
  File() = default;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { reset(-1); }

  // Without O_NONBLOCK, opening a FIFO waits for a writer.
  std::error_code open(const std::string& path, FileInfo& info) {
    reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    return error_unless(fd_ >= 0 && ::fstat(fd_, &info.status) == 0);
  }

  std::error_code map(std::size_t size, std::shared_ptr<void>& mapping) const {
    void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd_, 0);
    if (data == MAP_FAILED) return error_unless(false);
    mapping.reset(data, [size](void* mapped) { ::munmap(mapped, size); });
    return {};
  }

  // A new file, with the access of `old` unless that is null. Not mkstemp(), which ignores the umask.
  std::error_code create(const std::string& path, const FileInfo* old, const std::string& /*old_path*/) {
    reset(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old != nullptr ? 0600 : 0666));
    if (fd_ < 0 || old == nullptr) return error_unless(fd_ >= 0);
    // Only root can keep another user's ownership, and some file systems have no modes; neither should stop a save.
    const struct stat& was = old->status;
    const bool same_group =
        ::fchown(fd_, was.st_uid, was.st_gid) == 0 || ::fchown(fd_, static_cast<uid_t>(-1), was.st_gid) == 0;
    // If the group changed, it gets only the permissions that everyone had.
    ::fchmod(fd_, static_cast<mode_t>(was.st_mode & (same_group ? 0777U : 0707U | (was.st_mode & 07U) << 3)));
    return {};
  }

  // Writes some of at most 1 GiB, and adds how many to `done`.
  std::error_code write(const char* bytes, int64_t count, int64_t& done) const {
    const ssize_t written = ::write(fd_, bytes, static_cast<std::size_t>(count));
    if (written < 0) return error_unless(errno == EINTR);
    done += written;
    return written != 0 ? std::error_code() : std::make_error_code(std::errc::no_space_on_device);
  }

  // Some file systems report a lost write only on closing.
  std::error_code sync_and_close() { return error_unless(::fsync(fd_) == 0 && reset(-1)); }
  void close() { reset(-1); }

  // False only while another holds the lock, so a file system without locks stops nobody.
  bool try_lock_folder(const std::string& folder) {
    return !open_folder(folder) || ::flock(fd_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  }

  static void sync_folder(const std::string& folder) {
    if (File opened; opened.open_folder(folder)) ::fsync(opened.fd_);
  }

 private:
  bool open_folder(const std::string& folder) {
    reset(::open((folder + ".").c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY));
    return fd_ >= 0;
  }

  bool reset(int fd) {
    const int old = std::exchange(fd_, fd);
    return old < 0 || ::close(old) == 0;
  }

  int fd_ = -1;
};

inline std::error_code rename(const std::string& from, const std::string& to) {
  return error_unless(std::rename(from.c_str(), to.c_str()) == 0);
}

// A hard link, which for a symbolic link is to that link itself.
inline std::error_code link(const std::string& from, const std::string& to) {
  return error_unless(::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), 0) == 0);
}

inline std::error_code remove(const std::string& path) { return error_unless(::unlink(path.c_str()) == 0); }

// For bytes of a read-only mapping, which the next read brings back.
inline void release_pages(uintptr_t begin, uintptr_t end) {
  begin -= begin % static_cast<uintptr_t>(::sysconf(_SC_PAGESIZE));
  ::madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
}

}  // namespace scant::detail::os
