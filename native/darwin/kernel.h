// Kernel calls shared by this directory, with their errors converted to `ReadError`.
#pragma once

#include <libproc.h>
#include <sys/sysctl.h>

#include <cerrno>
#include <cstring>

#include "platform.h"

namespace gleaner::darwin {

inline constexpr int32_t kLaunchd = 1;
inline constexpr uint64_t kMicrosPerSecond = 1'000'000;
// Lists grow between the call that sizes them and the call that fills them, and processes exec between two calls.
inline constexpr int kMaxAttempts = 8;
inline constexpr ReadError kRetriesExhausted{ReadError::Failed, "EAGAIN"};

ReadError toSystemError(int error);
// An exited process, another user's and one during an exec give the same `error`, so this reads `pid` again.
ReadError toProcessError(int32_t pid, int error);
// Whether we may read more than the table row of a process that `uid` owns.
bool mayInspect(uint32_t uid);

Result<kinfo_proc> readRow(int32_t pid);
Result<std::vector<kinfo_proc>> readRows();
Identity toIdentity(const kinfo_proc& row);
Process toProcess(const kinfo_proc& row);

inline uint64_t toMicroseconds(uint64_t seconds, uint64_t fraction) { return seconds * kMicrosPerSecond + fraction; }

// The kernel omits the NUL if the text fills `field`.
template <size_t size>
std::string fieldToString(const char (&field)[size]) {
  return {field, strnlen(field, size)};
}

// Returns an errno, or 0. libproc returns 0 on failure, not -1, and a partial `info` is a failure too.
template <typename Info>
int fetchInfo(int32_t pid, int flavor, uint64_t argument, Info& info) {
  const int length = proc_pidinfo(pid, flavor, argument, &info, sizeof info);
  return length == sizeof info ? 0 : length > 0 ? EIO : errno;
}

template <typename Info>
Result<Info> readInfo(int32_t pid, int flavor, uint64_t argument = 0) {
  Info info{};
  if (const int error = fetchInfo(pid, flavor, argument, info)) return toProcessError(pid, error);
  return info;
}

// Apple's `proc_uniqidentifierinfo`, which the SDK does not declare.
struct UniqueIds {
  uint8_t executable[16];
  uint64_t id;                     // never reused within a boot, and kept through exec
  uint64_t parentId;               // survives reparenting, but since macOS 13 an exec resets it to the current parent's
  uint32_t version;                // reassigned at fork and at every exec
  uint32_t originalParentVersion;  // the parent's `version` at the fork; 0 before macOS 15.4
  uint64_t reserved[2];
};
struct InfoWithUniqueIds {
  proc_bsdinfo info;
  UniqueIds ids;
};
inline constexpr int kUniqueIdsFlavor = 17;
inline constexpr int kInfoWithUniqueIdsFlavor = 18;
inline constexpr uint64_t kIncludeZombies = 1;

static_assert(sizeof(UniqueIds) == 56 && sizeof(InfoWithUniqueIds) == 192);

// Null before macOS 14.2, which cannot signal by audit token.
using AuditTokenSignalFunction = int (*)(audit_token_t*, int);
AuditTokenSignalFunction getAuditTokenSignalFunction();

}  // namespace gleaner::darwin
