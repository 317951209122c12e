// The pipes, I/O counters and signal dispositions of one process.
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <cstring>
#include <optional>

#include "linux/procfs.h"
#include "parse/nul_strings.h"

namespace gleaner::platform {
namespace {

using procfs::Path;

// The kernel's `struct statx`, which not every supported libc declares.
struct FileStatus {
  uint32_t beforeMode[7];
  uint16_t mode;
  uint64_t inode;
  uint64_t beforeDevice[12];
  uint64_t device;
  uint64_t reserved[14];
};
static_assert(sizeof(FileStatus) == 256);

// Uses cached attributes, so that an unresponsive network file system cannot block the call. All zero on failure.
FileStatus readFileStatus(const char* path) {
  constexpr int kDontSync = 0x4000;
  constexpr unsigned kTypeAndInode = 0x101;
  FileStatus status{};
  syscall(SYS_statx, AT_FDCWD, path, kDontSync, kTypeAndInode, &status);
  return status;
}

// The permission bits of a descriptor's link are its access mode.
mode_t readAccessMode(const char* link) {
  struct stat status;
  return lstat(link, &status) == 0 ? status.st_mode : 0;
}

// Not for a FIFO, where an open would release a writer that waits for a reader.
uint32_t countUnreadBytes(const char* link) {
  const procfs::Descriptor pipe = procfs::openFile(link, O_NONBLOCK | O_NOCTTY);
  int count = 0;
  return pipe && ioctl(*pipe, FIONREAD, &count) == 0 ? count : 0;
}

struct UnixSocket {
  bool isNamed = false;
  uint32_t peer = 0;
  uint32_t unreadBytes = 0;
};

// Empty for a socket of another family or network namespace, and where sock_diag is refused.
std::optional<UnixSocket> queryUnixSocket(uint32_t inode) {
  const procfs::Descriptor netlink(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  struct {
    nlmsghdr header;
    unix_diag_req body;
  } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
            {AF_UNIX, 0, 0, ~0u, inode, UDIAG_SHOW_NAME | UDIAG_SHOW_PEER | UDIAG_SHOW_RQLEN, {~0u, ~0u}}};
  if (!netlink || send(*netlink, &request, sizeof request, 0) < 0) return std::nullopt;
  alignas(nlmsghdr) char reply[1024];
  const ssize_t length = recv(*netlink, reply, sizeof reply, MSG_DONTWAIT);
  if (length <= 0 || reinterpret_cast<const nlmsghdr*>(reply)->nlmsg_type != SOCK_DIAG_BY_FAMILY) return std::nullopt;

  UnixSocket result;
  for (const char* position = reply + NLMSG_HDRLEN + sizeof(unix_diag_msg);
       position + sizeof(rtattr) <= reply + length;) {
    const auto& attribute = *reinterpret_cast<const rtattr*>(position);
    if (attribute.rta_len < sizeof attribute) break;
    if (attribute.rta_type == UNIX_DIAG_NAME) result.isNamed = true;
    if (attribute.rta_type == UNIX_DIAG_PEER) memcpy(&result.peer, position + sizeof attribute, sizeof(uint32_t));
    if (attribute.rta_type == UNIX_DIAG_RQLEN)
      memcpy(&result.unreadBytes, position + sizeof attribute, sizeof(uint32_t));
    position += RTA_ALIGN(attribute.rta_len);
  }
  return result;
}

// The number that follows `prefix` in `text`; 0 without one.
uint64_t parseNumberAfter(const std::string& text, std::string_view prefix) {
  const size_t index = text.find(prefix);
  return index == text.npos ? 0 : strtoull(text.c_str() + index + prefix.size(), nullptr, 10);
}

std::optional<Stream> describeStream(int32_t fd, const char* link, const std::string& target) {
  if (target.rfind("socket:[", 0) == 0) {
    const uint64_t inode = parseNumberAfter(target, "[");
    const auto localEnd = queryUnixSocket(inode);
    if (!localEnd || localEnd->isNamed) return std::nullopt;
    if (localEnd->peer && queryUnixSocket(localEnd->peer).value_or(UnixSocket()).isNamed) return std::nullopt;
    return Stream{fd, inode, localEnd->peer, true, localEnd->unreadBytes};
  }
  const bool isAnonymous = target.rfind("pipe:[", 0) == 0;
  uint64_t channel = isAnonymous ? parseNumberAfter(target, "[") : 0;
  if (target[0] == '/') {
    const FileStatus file = readFileStatus(link);
    if (S_ISFIFO(file.mode)) channel = computeDigest(std::to_string(file.device) + ':' + std::to_string(file.inode));
  }
  if (!channel) return std::nullopt;
  const mode_t access = readAccessMode(link);
  const bool canRead = access & S_IRUSR;
  return Stream{fd, canRead ? channel : 0, (access & S_IWUSR) ? channel : 0, false,
                isAnonymous ? countUnreadBytes(link) : 0};
}

}  // namespace

Result<std::vector<Stream>> readStreams(int32_t pid) {
  const auto descriptors = procfs::listNumericEntries(Path(pid, "fd"));
  if (!descriptors) return procfs::toRetryableIfEperm(descriptors.error());
  std::vector<Stream> streams;
  for (const int32_t fd : *descriptors) {
    const Path link(pid, "fd/" + std::to_string(fd));
    const auto target = procfs::readLink(link);
    if (!target && (target.isNotFound() || target.error().code == std::string_view("ENAMETOOLONG"))) continue;
    if (!target) return procfs::toRetryableIfEperm(target.error());
    if (const auto stream = describeStream(fd, link, *target)) streams.push_back(*stream);
  }
  return streams;
}

Result<IoCounters> readIoCounters(int32_t pid) {
  const auto text = procfs::readFile(Path(pid, "io"));
  if (!text) return text.error();
  // `write_bytes` adds what is written through a memory mapping.
  IoCounters counters{parseNumberAfter(*text, "rchar: "),
                      parseNumberAfter(*text, "wchar: ") + parseNumberAfter(*text, "\nwrite_bytes: "), 0};
  const auto descriptors = procfs::listNumericEntries(Path(pid, "fd"));
  if (!descriptors) return descriptors.error();
  for (const int32_t fd : *descriptors) {
    const Path link(pid, "fd/" + std::to_string(fd));
    if ((readAccessMode(link) & S_IWUSR) && S_ISREG(readFileStatus(link).mode)) counters.writableFileCount++;
  }
  return counters;
}

Result<SignalDispositions> readSignalDispositions(int32_t pid) {
  const auto stat = procfs::readStat(pid);
  if (!stat) return stat.error();
  return SignalDispositions{(stat->caughtSignals >> (SIGTERM - 1) & 1) != 0,
                            (stat->ignoredSignals >> (SIGTERM - 1) & 1) != 0,
                            (stat->ignoredSignals >> (SIGINT - 1) & 1) != 0};
}

}  // namespace gleaner::platform
