#include <signal.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "kernel.h"

static_assert(sizeof(kinfo_proc) == 648);

namespace xnu {
namespace {

int writeReply(const void* data, size_t size, void* buffer, size_t* length) {
  if (buffer && *length < size) {
    *length = 0;
    return failWithErrno(ENOMEM);
  }
  if (buffer && size) memcpy(buffer, data, size);
  *length = size;
  return 0;
}

kinfo_proc toRow(const Task& task) {
  kinfo_proc row{};
  auto& [basicInfo, extendedInfo] = row;
  basicInfo.p_pid = task.pid;
  basicInfo.p_starttime.tv_sec = task.startMicros / 1'000'000;
  basicInfo.p_starttime.tv_usec = task.startMicros % 1'000'000;
  basicInfo.p_stat = task.isZombie() ? SZOMB : task.state == gleaner::State::Stopped ? SSTOP : SRUN;
  basicInfo.p_flag =
      (task.awaitsExec ? 0 : P_EXEC) | (task.isExitingOrZombie() ? P_WEXIT : 0) | (task.debugger ? P_TRACED : 0);
  if (const auto dispositions = host::readSignalDispositions(task.pid)) {
    basicInfo.p_sigcatch = dispositions->catchesTerm ? sigmask(SIGTERM) : 0;
    basicInfo.p_sigignore = dispositions->ignoresInterrupt ? sigmask(SIGINT) : 0;
    if (dispositions->ignoresTerm) basicInfo.p_sigignore |= sigmask(SIGTERM);
  }
  basicInfo.p_oppid = task.debugger ? task.ppid : 0;
  task.readName().copy(basicInfo.p_comm, MAXCOMLEN);
  extendedInfo.e_ppid = task.debugger ? task.debugger : task.ppid;
  extendedInfo.e_pgid = task.pgid;
  extendedInfo.e_ucred.cr_uid = task.uid;
  extendedInfo.e_tdev = task.terminal ? task.terminal : NODEV;
  extendedInfo.e_tpgid = task.foregroundGroup;
  return row;
}

int writeTable(void* buffer, size_t* length) {
  const auto processes = host::readTable();
  if (!processes) return failWithErrno(EIO);
  if (injectFailure("table")) return -1;
  if (!buffer) return writeReply(nullptr, (processes->size() + 5) * sizeof(kinfo_proc), nullptr, length);

  std::vector<kinfo_proc> rows{toRow({})};
  for (const gleaner::Process& process : *processes) {
    if (!readIntSetting(process.pid, "overlooked")) rows.push_back(toRow(toTask(process)));
  }
  for (long count = readIntSetting("newcomers"); count > 0; count--) {
    rows.push_back(rows.back());
    rows.back().kp_proc.p_pid = 5'000'000 + count;
  }
  return writeReply(rows.data(), rows.size() * sizeof(kinfo_proc), buffer, length);
}

int writeRow(int pid, void* buffer, size_t* length) {
  if (injectFailure("row")) return -1;
  const auto task = pid == 0 ? Task() : findTask(pid);
  const kinfo_proc row = task ? toRow(*task) : kinfo_proc{};
  return writeReply(&row, task ? sizeof row : 0, buffer, length);
}

int getArgumentLimit() { return readIntSetting("argmax", 1 << 20); }

// Simulates the programs that Apple signs with CS_RESTRICT.
bool isRestricted(const Task& task) {
  return std::set<std::string>{"sh", "dash", "bash", "sleep", "perl"}.count(task.readName());
}

size_t measureStrings(const std::string& block, int count) {
  size_t length = 0;
  for (; count > 0 && length < block.size(); count--) length += strlen(&block[length]) + 1;
  return length;
}

int writeArguments(int pid, char* buffer, size_t* length) {
  if (*length <= sizeof(int) || *length > getArgumentLimit() + sizeof(int)) return failWithErrno(EINVAL);
  if (injectFailure("arguments")) return -1;
  if (readIntSetting(pid, "stuck")) usleep(100'000'000);
  const auto task = findTask(pid);
  if (!task || task->isExitingOrZombie() || task->belongsToOtherUser()) return failWithErrno(EINVAL);
  const auto path = host::readExecutable(pid);
  const auto environment = host::readEnvironment(pid);
  std::string strings = readProcFile(pid, "cmdline");
  if (!path || !environment || strings.empty()) return failWithErrno(EINVAL);

  const int argc = readIntSetting(pid, "argc", std::count(strings.begin(), strings.end(), '\0'));
  strings += *environment;
  strings.resize((strings.size() + 7) / 8 * 8);
  strings += std::string("pfz=0x7ffff\0stack_guard=0x1\0ptr_munge=0x2", 42);
  if (isRestricted(*task)) strings.resize(measureStrings(strings, argc));
  const std::string area = *path + std::string(8 - path->size() % 8, '\0') + strings;

  const size_t sent = std::min(area.size(), *length - sizeof argc);
  memcpy(buffer, &argc, sizeof argc);
  area.copy(buffer + sizeof argc, sent, area.size() - sent);
  // Writes stale data after the reply, to detect a caller that reads beyond `length`.
  const std::string stale("STRAW_BOSS_OWNER=stale", 23);
  stale.copy(buffer + sizeof argc + sent, *length - sizeof argc - sent);
  *length = sizeof argc + sent;
  return 0;
}

}  // namespace
}  // namespace xnu

using namespace xnu;

int sysctl(int* name, u_int count, void* buffer, size_t* length, void*, size_t) {
  if (name[0] != CTL_KERN) return failWithErrno(ENOENT);
  if (count == 3 && name[1] == KERN_PROC && name[2] == KERN_PROC_ALL) return writeTable(buffer, length);
  if (count == 4 && name[1] == KERN_PROC && name[2] == KERN_PROC_PID) return writeRow(name[3], buffer, length);
  if (count == 3 && name[1] == KERN_PROCARGS2) return writeArguments(name[2], static_cast<char*>(buffer), length);
  if (count != 2 || name[1] != KERN_ARGMAX) return failWithErrno(ENOENT);
  const int limit = getArgumentLimit();
  return writeReply(&limit, sizeof limit, buffer, length);
}

int sysctlbyname(const char* name, void* buffer, size_t* length, void*, size_t) {
  if (std::string(name) == "hw.tbfrequency") {
    const uint64_t frequency = getTicksPerSecond();
    return writeReply(&frequency, sizeof frequency, buffer, length);
  }
  const auto system = host::readSystemInfo();
  if (std::string(name) != "kern.bootsessionuuid" || !system) return failWithErrno(ENOENT);
  return writeReply(system->bootId.c_str(), system->bootId.size() + 1, buffer, length);
}
