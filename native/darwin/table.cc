#include <unistd.h>

#include <algorithm>
#include <limits>

#include "darwin/parent_cache.h"

namespace gleaner::darwin {
namespace {

State toState(const extern_proc& process) {
  if (process.p_stat == SZOMB) return State::Dead;
  if (process.p_flag & P_WEXIT) return State::Exiting;
  // Running and sleeping are states of threads: the row says SRUN for both.
  return process.p_stat == SSTOP ? State::Stopped : State::Sleeping;
}

}  // namespace

Result<kinfo_proc> readRow(int32_t pid) {
  if (pid <= 0) return kNotFound;
  int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PID, pid};
  kinfo_proc row{};
  size_t length = sizeof row;
  if (sysctl(name, std::size(name), &row, &length, nullptr, 0) != 0) return toSystemError(errno);
  if (length == 0) return kNotFound;
  return row;
}

Result<std::vector<kinfo_proc>> readRows() {
  int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_ALL};
  for (int attempt = 0; attempt < kMaxAttempts; attempt++) {
    size_t length = 0;
    if (sysctl(name, std::size(name), nullptr, &length, nullptr, 0) != 0) return toSystemError(errno);
    // The kernel's estimate allows for only five new processes, and ENOMEM does not report the required size.
    std::vector<kinfo_proc> rows(length / sizeof(kinfo_proc) + (size_t{32} << attempt));
    length = rows.size() * sizeof(kinfo_proc);
    if (sysctl(name, std::size(name), rows.data(), &length, nullptr, 0) == 0) {
      rows.resize(length / sizeof(kinfo_proc));
      // Omit the kernel's pid 0, which other calls interpret as the caller or its process group.
      const auto isKernel = [](const kinfo_proc& row) { return row.kp_proc.p_pid == 0; };
      rows.erase(std::remove_if(rows.begin(), rows.end(), isKernel), rows.end());
      return rows;
    }
    if (errno != ENOMEM) return toSystemError(errno);
  }
  return toSystemError(ENOMEM);
}

Identity toIdentity(const kinfo_proc& row) {
  return {row.kp_proc.p_pid, toMicroseconds(row.kp_proc.p_starttime.tv_sec, row.kp_proc.p_starttime.tv_usec)};
}

Process toProcess(const kinfo_proc& row) {
  const auto& [basicInfo, extendedInfo] = row;
  Process process{toIdentity(row)};
  // A debugger becomes the parent of what it attaches to, without having started it.
  process.ppid = (basicInfo.p_flag & P_TRACED) && basicInfo.p_oppid > 0 ? basicInfo.p_oppid : extendedInfo.e_ppid;
  process.pgid = extendedInfo.e_pgid;
  process.sid = std::max(getsid(basicInfo.p_pid), 0);
  process.uid = extendedInfo.e_ucred.cr_uid;
  if (extendedInfo.e_tdev != NODEV) {
    process.terminal = extendedInfo.e_tdev;
    process.foregroundGroup = extendedInfo.e_tpgid;
  }
  process.state = toState(basicInfo);
  process.awaitsExec = !(basicInfo.p_flag & P_EXEC);
  process.cpuSeconds = std::numeric_limits<double>::quiet_NaN();
  return process;
}

}  // namespace gleaner::darwin

namespace gleaner::platform {

using namespace darwin;

Result<Process> readProcess(int32_t pid) {
  const auto row = readRow(pid);
  if (!row) return row.error();
  const Process process = toProcess(*row);
  // A worker may fork and exit before a `TableCursor` sees it. Its spawner reads it here, before Node reaps it.
  if (const auto ids = process.ppid == getpid() ? readUniqueIds(process) : std::nullopt) cacheParent(process, *ids);
  return process;
}

Result<std::vector<Process>> readTable() {
  const auto rows = readRows();
  if (!rows) return rows.error();
  std::vector<Process> table;
  table.reserve(rows->size());
  for (const kinfo_proc& row : *rows) table.push_back(toProcess(row));
  return table;
}

// Unlike the table, this list is an atomic snapshot.
Result<std::vector<int32_t>> listPids() {
  for (int attempt = 0; attempt < kMaxAttempts; attempt++) {
    const int estimate = proc_listpids(PROC_ALL_PIDS, 0, nullptr, 0);
    if (estimate <= 0) return toSystemError(errno);
    // `estimate` allows for only twenty new processes, which rapid forking exceeds.
    std::vector<int32_t> pids(estimate / sizeof(int32_t) + (size_t{32} << attempt));
    const int capacity = pids.size() * sizeof(int32_t);
    const int length = proc_listpids(PROC_ALL_PIDS, 0, pids.data(), capacity);
    if (length <= 0) return toSystemError(errno);
    if (length == capacity) continue;  // the list was truncated without an error
    pids.resize(length / sizeof(int32_t));
    pids.erase(std::remove(pids.begin(), pids.end(), 0), pids.end());
    return pids;
  }
  return kRetriesExhausted;
}

}  // namespace gleaner::platform
