#include "linux/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <sys/syscall.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "errno_name.h"

namespace gleaner::procfs {

ReadError getLastSystemError() { return {ReadError::Failed, getErrnoName(errno)}; }

ReadError getLastProcessError() {
  if (errno == ENOENT || errno == ESRCH) return kNotFound;
  const bool isPermanent = errno == EACCES || errno == EPERM || errno == ENAMETOOLONG;
  return {isPermanent ? ReadError::Hidden : ReadError::Failed, getLastSystemError().code};
}

ReadError toRetryableIfEperm(ReadError error) {
  return error.kind == ReadError::Hidden && error.code == std::string_view("EPERM")
             ? ReadError{ReadError::Failed, error.code}
             : error;
}

Path::Path(int32_t pid, std::string_view file) {
  constexpr std::string_view kRoot = "/proc/";
  char* end = std::copy(kRoot.begin(), kRoot.end(), text_);
  end = std::to_chars(end, end + 11, pid).ptr;
  *end++ = '/';
  end[file.copy(end, text_ + sizeof text_ - end - 1)] = '\0';
}

Result<std::string> readAtomically(const Descriptor& file) {
  char stackBuffer[16 * 1024];
  ssize_t length = pread(*file, stackBuffer, sizeof stackBuffer, 0);
  if (length < 0) return getLastProcessError();
  if (static_cast<size_t>(length) < sizeof stackBuffer) return std::string(stackBuffer, length);
  for (size_t size = sizeof stackBuffer * 16;; size *= 8) {
    const std::unique_ptr<char[]> heapBuffer(new char[size]);
    if ((length = pread(*file, heapBuffer.get(), size, 0)) < 0) return getLastProcessError();
    if (static_cast<size_t>(length) < size) return std::string(heapBuffer.get(), length);
  }
}

Result<std::string> readFile(const char* path) {
  const Descriptor file = openFile(path);
  return file ? readAtomically(file) : getLastProcessError();
}

Result<std::string> readLink(const char* path) {
  char target[PATH_MAX + 16];
  const ssize_t length = readlink(path, target, sizeof target);
  if (length < 0) return getLastProcessError();
  return std::string(target, length);
}

Result<StatLine> readStat(int32_t pid, std::string* name, int procFd) {
  const Descriptor file(openat(procFd, Path(pid, "stat").getRelativeTo(procFd), O_RDONLY | O_CLOEXEC));
  char line[2048];
  const ssize_t length = file ? read(*file, line, sizeof line) : -1;
  if (length < 0) return getLastProcessError();
  auto stat = parseStatLine({line, static_cast<size_t>(length)});
  if (!stat) return ReadError{ReadError::Failed, "EBADMSG"};
  if (name) *name = stat->name;
  stat->name = {};
  return *stat;
}

Result<bool> listNumericEntries(const Descriptor& directory, size_t expectedCount,
                                const std::function<bool(int32_t, uint64_t)>& visit) {
  constexpr size_t kEntryBytes = 32;
  alignas(dirent) char entries[32 * 1024];
  const size_t size = std::clamp<size_t>(expectedCount + 1, 2, sizeof entries / kEntryBytes) * kEntryBytes;
  for (;;) {
    const long length = syscall(SYS_getdents64, *directory, entries, size);
    if (length < 0) return getLastProcessError();
    if (length == 0) return true;
    for (long offset = 0; offset < length;) {
      const auto* entry = reinterpret_cast<const dirent*>(entries + offset);
      offset += entry->d_reclen;
      const char* name = entry->d_name;
      int32_t number = 0;
      if (std::from_chars(name, name + strlen(name), number).ec != std::errc()) continue;
      if (!visit(number, entry->d_ino)) return false;
    }
  }
}

Result<std::vector<int32_t>> listNumericEntries(const char* path) {
  const Descriptor directory = openFile(path, O_DIRECTORY);
  if (!directory) return getLastProcessError();
  std::vector<int32_t> numbers;
  const auto listed = listNumericEntries(directory, INT32_MAX, [&](int32_t number, uint64_t) {
    numbers.push_back(number);
    return true;
  });
  if (!listed) return listed.error();
  return numbers;
}

}  // namespace gleaner::procfs
