// The file calls of Windows. Paths are UTF-8. posix.hpp says what each name is for.
#pragma once

#pragma push_macro("NOMINMAX")
#pragma push_macro("WIN32_LEAN_AND_MEAN")
#undef NOMINMAX
#define NOMINMAX
#undef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#pragma pop_macro("WIN32_LEAN_AND_MEAN")
#pragma pop_macro("NOMINMAX")

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

namespace scant::detail::os {

// A colon ends a drive's name.
inline constexpr const char* separators = "/\\:";

// Empty, and so the path of no file, if it is not UTF-8.
inline std::filesystem::path native(const std::string& path) {
  const auto size = static_cast<int>(path.size());
  std::wstring wide(path.size(), 0);
  wide.resize(static_cast<std::size_t>(
      ::MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path.data(), size, wide.data(), size)));
  return wide;
}

inline std::string text_of(const std::filesystem::path& path) {
  const auto size = static_cast<int>(path.native().size());
  std::string text(3 * path.native().size(), 0);
  text.resize(static_cast<std::size_t>(
      ::WideCharToMultiByte(CP_UTF8, 0, path.c_str(), size, text.data(), 3 * size, nullptr, nullptr)));
  return text;
}

inline std::error_code error_unless(bool succeeded) {
  return {succeeded ? 0 : static_cast<int>(::GetLastError()), std::system_category()};
}
inline int64_t process_id() { return ::GetCurrentProcessId(); }
inline void sleep_a_millisecond() { ::Sleep(1); }

struct FileInfo {
  std::error_code read(const std::string& path);

  uint64_t size() const { return uint64_t{status.nFileSizeHigh} << 32U | status.nFileSizeLow; }
  bool is_same(const FileInfo& other) const {
    return status.dwVolumeSerialNumber == other.status.dwVolumeSerialNumber &&
           status.nFileIndexHigh == other.status.nFileIndexHigh && status.nFileIndexLow == other.status.nFileIndexLow;
  }
  const char* other_kind() const {
    if (!is_on_disk) return "a device or a pipe";
    return (status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? "a directory" : nullptr;
  }

  BY_HANDLE_FILE_INFORMATION status{};
  bool is_on_disk = false;
};

inline std::error_code check_replaceable(const std::string& path, FileInfo& /*old*/) {
  const bool is_read_only = (::GetFileAttributesW(native(path).c_str()) & FILE_ATTRIBUTE_READONLY) != 0;
  return is_read_only ? std::make_error_code(std::errc::permission_denied) : std::error_code();
}

inline uint64_t max_file_bytes() { return UINT64_MAX; }

class File {
 public:
  File() = default;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(); }

  std::error_code open(const std::string& path, FileInfo& info, DWORD access = GENERIC_READ) {
    if (!start(path, access, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS)) return error_unless(false);
    info.is_on_disk = ::GetFileType(handle_) == FILE_TYPE_DISK;
    return error_unless(!info.is_on_disk || ::GetFileInformationByHandle(handle_, &info.status) != 0);
  }

  std::error_code map(std::size_t size, std::shared_ptr<void>& mapping) const {
    File section;
    section.handle_ = ::CreateFileMappingW(handle_, nullptr, PAGE_READONLY, 0, 0, nullptr);
    void* data = section.handle_ != nullptr ? ::MapViewOfFile(section.handle_, FILE_MAP_READ, 0, 0, size) : nullptr;
    if (data == nullptr) return error_unless(false);
    mapping.reset(data, ::UnmapViewOfFile);
    return {};
  }

  // The new file gets the access list of the one that it replaces, where the file system has such lists.
  std::error_code create(const std::string& path, const FileInfo* /*old*/, const std::string& old_path) {
    DWORD bytes = 0;
    const std::filesystem::path old = native(old_path);
    ::GetFileSecurityW(old.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &bytes);
    std::string list(bytes, 0);
    const bool has_list = ::GetFileSecurityW(old.c_str(), DACL_SECURITY_INFORMATION, list.data(), bytes, &bytes) != 0;
    SECURITY_ATTRIBUTES security{sizeof security, has_list ? list.data() : nullptr, FALSE};
    return error_unless(start(path, GENERIC_WRITE, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, all_sharing, &security));
  }

  std::error_code write(const char* bytes, int64_t count, int64_t& done) const {
    DWORD written = 0;
    const BOOL succeeded = ::WriteFile(handle_, bytes, static_cast<DWORD>(count), &written, nullptr);
    done += written;
    return error_unless(succeeded != 0);
  }

  std::error_code sync_and_close() { return error_unless(::FlushFileBuffers(handle_) != 0 && close()); }
  bool close() {
    HANDLE old = std::exchange(handle_, nullptr);
    return old == nullptr || ::CloseHandle(old) != 0;
  }

  // A folder cannot be locked, so a file in it stands for the lock.
  bool try_lock_folder(const std::string& folder) {
    return start(folder + ".scant-lock.tmp", GENERIC_WRITE, OPEN_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE, 0) ||
           ::GetLastError() != ERROR_SHARING_VIOLATION;
  }

  // rename() writes through.
  static void sync_folder(const std::string& /*folder*/) {}

  // Unlike DeleteFile, this takes a file that is mapped, which goes with its last mapping.
  bool delete_on_close(const std::string& path) {
    return start(path, DELETE, OPEN_EXISTING, FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT);
  }

 private:
  static constexpr DWORD all_sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

  bool start(const std::string& path, DWORD access, DWORD creation, DWORD flags, DWORD sharing = all_sharing,
             SECURITY_ATTRIBUTES* security = nullptr) {
    close();
    const std::filesystem::path name = native(path);
    HANDLE opened = ::CreateFileW(name.c_str(), access, sharing, security, creation, flags, nullptr);
    handle_ = opened != INVALID_HANDLE_VALUE ? opened : nullptr;
    return handle_ != nullptr;
  }

  HANDLE handle_ = nullptr;
};

inline std::error_code FileInfo::read(const std::string& path) { return File().open(path, *this, 0); }

inline std::error_code remove(const std::string& path) { return error_unless(File().delete_on_close(path)); }

// A mapped file cannot be replaced, but it can be moved aside first.
inline std::error_code rename(const std::string& from, const std::string& to) {
  const auto move = [](const std::string& source, const std::string& target) {
    constexpr DWORD flags = MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH;
    return error_unless(::MoveFileExW(native(source).c_str(), native(target).c_str(), flags) != 0);
  };
  const std::error_code at_once = move(from, to);
  if (!at_once) return {};
  std::string aside = from + ".old";
  while (::GetFileAttributesW(native(aside).c_str()) != INVALID_FILE_ATTRIBUTES) aside += "~";
  if (move(to, aside)) return at_once;
  const std::error_code error = move(from, to);
  error ? move(aside, to) : remove(aside);
  return error;
}

inline std::error_code link(const std::string& from, const std::string& to) {
  return error_unless(::CreateHardLinkW(native(to).c_str(), native(from).c_str(), nullptr) != 0);
}

// Unlocking pages that are not locked takes them out of the working set.
inline void release_pages(uintptr_t begin, uintptr_t end) {
  ::VirtualUnlock(reinterpret_cast<void*>(begin), end - begin);
}

}  // namespace scant::detail::os
