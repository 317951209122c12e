// Reads single processes and the whole process table.
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "core/table.h"
#include "linux/procfs.h"

namespace gleaner::platform {
namespace {

using procfs::Path;

// Kernel flags in field 9 of stat.
constexpr uint32_t kExiting = 0x4;
constexpr uint32_t kForkedWithoutExec = 0x40;
constexpr uint32_t kKernelThread = 0x200000;

constexpr std::string_view kDeletedSuffix = " (deleted)";

bool endsWith(std::string_view text, std::string_view end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

bool hasLeaderExited(const StatLine& stat) { return stat.state == 'Z' || stat.state == 'X'; }

State toState(const StatLine& stat) {
  if (hasLeaderExited(stat)) return stat.threads > 1 ? State::Sleeping : State::Dead;
  if (stat.flags & kExiting) return State::Exiting;
  if (stat.state == 'T' || stat.state == 't') return State::Stopped;
  return stat.state == 'R' ? State::Running : stat.state == 'D' ? State::Blocked : State::Sleeping;
}

double getCpuSeconds(const StatLine& stat) {
  static const double kTicksPerSecond = sysconf(_SC_CLK_TCK);
  return stat.cpuTicks / kTicksPerSecond;
}

// A leader that exited has lost its memory, cwd and descriptors. Its live threads still have them.
Result<int32_t> findLiveThread(int32_t pid) {
  const auto threads = procfs::listNumericEntries(Path(pid, "task"));
  if (!threads) return threads.error();
  for (const int32_t thread : *threads) {
    const auto stat = procfs::readStat(thread);
    if (stat && !(stat->flags & kExiting)) return thread;
    if (!stat && !stat.isNotFound()) return stat.error();
  }
  return kNotFound;
}

template <typename Read>
auto readFromAnyThread(int32_t pid, Read read) -> decltype(read(pid)) {
  auto result = read(pid);
  if (result || result.error().kind == ReadError::Failed) return result;
  // The files of an exiting task are owned by root, so other users get EACCES where root gets ENOENT or ESRCH.
  const auto stat = procfs::readStat(pid);
  if (stat && !(stat->flags & kExiting)) return result;
  if (!stat && !stat.isNotFound()) return stat.error();
  if (!stat || stat->threads <= 1) return kNotFound;
  const auto thread = findLiveThread(pid);
  return thread ? read(*thread) : thread.error();
}

// `file` reads as empty, without an error, during an exec and after an exit. Retries until the exec is complete.
Result<std::string> readBlock(int32_t pid, std::string_view file) {
  constexpr int kMaxAttempts = 200;
  for (int attempt = 0, emptyReadCount = 0; attempt < kMaxAttempts; attempt++) {
    auto block = procfs::readFile(Path(pid, file));
    if (!block) return procfs::toRetryableIfEperm(block.error());
    if (!block->empty()) return block;
    const auto stat = procfs::readStat(pid);
    if (!stat) return stat.error();
    if (stat->flags & kKernelThread) return block;
    if (stat->flags & kExiting) return kNotFound;
    if (stat->codeStart == 0) {
      usleep(attempt < 20 ? 50 : 1000);
    } else if (file == "environ" && stat->environmentSize == 0) {
      return block;
    } else if (++emptyReadCount == 3) {
      return ReadError{ReadError::Hidden, "EFAULT"};
    }
  }
  return ReadError{ReadError::Failed, "EAGAIN"};
}

Result<Process> readRow(int procFd, int32_t pid) {
  const auto stat = procfs::readStat(pid, nullptr, procFd);
  // hidepid makes a live process look missing.
  if (stat.isNotFound() && kill(pid, 0) != 0 && errno == EPERM) return ReadError{ReadError::Hidden, "EPERM"};
  if (!stat) return stat.error();
  if (stat->isThread) return kNotFound;
  // The directory keeps the process's uid, whereas the files of a non-dumpable process are owned by root.
  struct stat directory;
  if (fstatat(procFd, Path(pid, "").getRelativeTo(procFd), &directory, 0) != 0) return procfs::getLastProcessError();

  Process process;
  process.pid = pid;
  process.start = stat->start;
  process.ppid = stat->ppid;
  process.pgid = stat->pgid;
  process.sid = stat->sid;
  process.uid = directory.st_uid;
  process.terminal = stat->terminal;
  process.foregroundGroup = std::max(stat->foregroundGroup, 0);
  process.state = toState(*stat);
  process.awaitsExec = stat->flags & kForkedWithoutExec;
  process.isKernel = stat->flags & kKernelThread;
  process.cpuSeconds = getCpuSeconds(*stat);
  return process;
}

}  // namespace

Result<Process> readProcess(int32_t pid) { return pid > 0 ? readRow(AT_FDCWD, pid) : kNotFound; }

Result<std::vector<int32_t>> listPids() {
  auto pids = procfs::listNumericEntries("/proc");
  if (!pids) return ReadError{ReadError::Failed, pids.error().code};
  return pids;
}

Result<std::vector<Process>> readTable() {
  const procfs::Descriptor procFd = procfs::openFile("/proc", O_DIRECTORY);
  if (!procFd) return procfs::getLastSystemError();
  const auto pids = listPids();
  return pids ? readProcesses(*pids, [&](int32_t pid) { return readRow(*procFd, pid); }) : pids.error();
}

Result<Usage> readUsage(int32_t pid) {
  const auto stat = procfs::readStat(pid);
  if (!stat) return stat.error();
  return Usage{getCpuSeconds(*stat), stat->residentPages * sysconf(_SC_PAGESIZE)};
}

Result<std::string> readExecutable(int32_t pid) {
  auto path = readFromAnyThread(pid, [](int32_t task) { return procfs::readLink(Path(task, "exe")); });
  if (path && endsWith(*path, kDeletedSuffix)) path->resize(path->size() - kDeletedSuffix.size());
  return path;
}

Result<std::string> readShortName(int32_t pid) {
  std::string name;
  const auto stat = procfs::readStat(pid, &name);
  return stat ? Result<std::string>(name) : stat.error();
}

Result<Cwd> readCwd(int32_t pid) {
  return readFromAnyThread(pid, [](int32_t task) -> Result<Cwd> {
    const Path link(task, "cwd");
    auto path = procfs::readLink(link);
    if (!path) return path.error();
    // A directory's real name may also end in `kDeletedSuffix`, so compare the inodes.
    struct stat pathStatus, linkStatus;
    const bool removed = endsWith(*path, kDeletedSuffix) &&
                         !(lstat(path->c_str(), &pathStatus) == 0 && stat(link, &linkStatus) == 0 &&
                           pathStatus.st_dev == linkStatus.st_dev && pathStatus.st_ino == linkStatus.st_ino);
    if (removed) path->resize(path->size() - kDeletedSuffix.size());
    return Cwd{std::move(*path), removed};
  });
}

Result<uint64_t> readInputChannel(int32_t pid) {
  const auto target = procfs::readLink(Path(pid, "fd/0"));
  if (!target) return target.isNotFound() ? Result<uint64_t>(0) : target.error();
  const bool isChannel = target->rfind("pipe:[", 0) == 0 || target->rfind("socket:[", 0) == 0;
  return isChannel ? static_cast<uint64_t>(strtoull(target->c_str() + target->find('[') + 1, nullptr, 10)) : 0;
}

Result<std::string> readEnvironment(int32_t pid) {
  return readFromAnyThread(pid, [](int32_t task) { return readBlock(task, "environ"); });
}

Result<std::string> readArguments(int32_t pid) {
  return readFromAnyThread(pid, [](int32_t task) { return readBlock(task, "cmdline"); });
}

uint64_t getCurrentThreadId() { return syscall(SYS_gettid); }

bool isThreadWaiting(uint64_t thread) {
  const auto stat = procfs::readStat(static_cast<int32_t>(thread));
  return !stat || stat->state != 'R';
}

}  // namespace gleaner::platform
