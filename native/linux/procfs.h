// Low-level access to /proc.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string_view>

#include "parse/stat_line.h"
#include "platform.h"

namespace gleaner::procfs {

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  explicit operator bool() const { return fd_ >= 0; }
  int operator*() const { return fd_; }

 private:
  int fd_;
};

// Converts errno after a read of one process: ENOENT and ESRCH mean `NotFound`.
ReadError getLastProcessError();
// Converts errno to `Failed`, for a call that is not about one process.
ReadError getLastSystemError();
// For a file that a protection depends on. The kernel denies access with EACCES, so EPERM may be transient.
ReadError toRetryableIfEperm(ReadError error);

// /proc/<pid>/<file>, built without allocating.
class Path {
 public:
  Path(int32_t pid, std::string_view file);
  operator const char*() const { return text_; }
  // The path for an *at() call. `procFd` is AT_FDCWD, or an open /proc, which saves one lookup for each process.
  const char* getRelativeTo(int procFd) const { return procFd == AT_FDCWD ? text_ : text_ + sizeof "/proc"; }

 private:
  char text_[96];
};

inline Descriptor openFile(const char* path, int flags = 0) {
  return Descriptor(open(path, O_RDONLY | O_CLOEXEC | flags));
}

// Reads all of `file` in one call, so that the content is consistent.
Result<std::string> readAtomically(const Descriptor& file);
Result<std::string> readFile(const char* path);
Result<std::string> readLink(const char* path);

// The `name` field of the result is always empty. Pass `name` to receive a copy of it.
Result<StatLine> readStat(int32_t pid, std::string* name = nullptr, int procFd = AT_FDCWD);

// Calls `visit(number, inode)` for each numerically named entry from the current offset of `directory`, until it
// returns false. `expectedCount` sizes the buffer, because the kernel does work for every entry that fits.
Result<bool> listNumericEntries(const Descriptor& directory, size_t expectedCount,
                                const std::function<bool(int32_t, uint64_t)>& visit);
Result<std::vector<int32_t>> listNumericEntries(const char* path);

// Whether /proc can be listed from a given pid, and the kernel exposes the last allocated pid.
bool canScanIncrementally();

}  // namespace gleaner::procfs
