#include "darwin/kernel.h"

namespace gleaner::platform {

using namespace darwin;

Result<Usage> readUsage(int32_t pid) {
  // CPU time is in Mach ticks. Under Rosetta mach_timebase_info reports the wrong tick length; this sysctl is right.
  uint64_t ticksPerSecond = 0;
  size_t length = sizeof ticksPerSecond;
  if (sysctlbyname("hw.tbfrequency", &ticksPerSecond, &length, nullptr, 0) != 0) return toSystemError(errno);
  const auto task = readInfo<proc_taskinfo>(pid, PROC_PIDTASKINFO);
  if (!task) return task.error();
  return Usage{static_cast<double>(task->pti_total_user + task->pti_total_system) / ticksPerSecond,
               task->pti_resident_size};
}

Result<std::string> readExecutable(int32_t pid) {
  char path[PROC_PIDPATHINFO_MAXSIZE] = {};
  if (proc_pidpath(pid, path, sizeof path) > 0) return fieldToString(path);
  const int error = errno;
  const ReadError readError = toProcessError(pid, error);
  // A removed executable has no path. `Hidden` makes the caller fall back to `readShortName`.
  return readError.kind == ReadError::Failed && error == ENOENT ? ReadError{ReadError::Hidden, "ENOENT"} : readError;
}

Result<std::string> readShortName(int32_t pid) {
  // `pbi_name` has 31 characters and `p_comm` only 16, but `pbi_name` is readable only for our own processes.
  proc_bsdinfo info{};
  if (fetchInfo(pid, PROC_PIDTBSDINFO, 0, info) == 0 && info.pbi_name[0]) return fieldToString(info.pbi_name);
  const auto row = readRow(pid);
  if (!row) return row.error();
  return fieldToString(row->kp_proc.p_comm);
}

Result<bool> isServiceJob(const Process& process) {
  // launchd makes each job the leader of a process group.
  if (process.ppid != kLaunchd || process.pgid != process.pid) return false;
  // A process inherits or creates its session, so any other `sid` comes from a parent other than launchd.
  if (process.sid > kLaunchd && process.sid != process.pid) return false;
  const auto ids = readInfo<UniqueIds>(process.pid, kUniqueIdsFlavor);
  if (!ids) return ids.error();
  const auto launchd = readInfo<UniqueIds>(kLaunchd, kUniqueIdsFlavor);
  if (!launchd) return launchd.error();
  if (ids->parentId != launchd->id) return false;
  if (ids->originalParentVersion != 0) return ids->originalParentVersion == launchd->version;
  // Without `originalParentVersion`, a job looks like an orphan that called exec after it was reparented.
  return ReadError{ReadError::Hidden, "ENOTSUP"};
}

Result<std::string> readControlGroup(int32_t) { return std::string(); }

}  // namespace gleaner::platform
