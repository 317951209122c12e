// System information, and operations on this process.
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>

#include <map>
#include <set>

#include "linux/pidfd.h"

namespace gleaner::platform {
namespace {

std::map<int32_t, std::string> readDescriptors(int32_t pid) {
  std::map<int32_t, std::string> targets;
  const auto descriptors = procfs::listNumericEntries(procfs::Path(pid, "fd"));
  if (!descriptors) return targets;
  for (const int32_t descriptor : *descriptors) {
    const auto target = procfs::readLink(procfs::Path(pid, "fd/" + std::to_string(descriptor)));
    if (target) targets[descriptor] = *target;
  }
  return targets;
}

}  // namespace

Result<SystemInfo> readSystemInfo() {
  const auto self = procfs::readLink("/proc/self");
  if (!self || *self != std::to_string(getpid())) return ReadError{ReadError::Failed, "EXDEV"};
  const auto bootId = procfs::readFile("/proc/sys/kernel/random/boot_id");
  if (!bootId) return bootId.error();
  const auto pidNamespace = procfs::readLink("/proc/self/ns/pid");

  SystemInfo system;
  system.bootId = bootId->substr(0, bootId->find('\n'));
  system.pidNamespace = pidNamespace ? *pidNamespace : "";
  system.startUnitsPerSecond = sysconf(_SC_CLK_TCK);
  system.hasRaceFreeSignals = static_cast<bool>(openPidfd(getpid()));
  system.hasIncrementalScan = procfs::canScanIncrementally();
  return system;
}

uint64_t getKernelTime() {
  static const uint64_t kTicksPerSecond = sysconf(_SC_CLK_TCK);
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * kTicksPerSecond + time.tv_nsec * kTicksPerSecond / 1000000000;
}

bool becomeSubreaper() { return prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0; }

// Skips Node's own descriptors: event queues, and pipes of which it holds both ends. An inherited pipe of make's
// jobserver also has both ends open, but it is in `parentTargets` too.
void clearInheritedCloseOnExec() {
  const auto ownTargets = readDescriptors(getpid());
  std::multiset<std::string> ownTargetCounts;
  for (const auto& [descriptor, target] : ownTargets) ownTargetCounts.insert(target);
  std::set<std::string> parentTargets;
  for (const auto& [descriptor, target] : readDescriptors(getppid())) parentTargets.insert(target);

  bool isBeforeNodeDescriptors = true;
  for (const auto& [descriptor, target] : ownTargets) {
    if (descriptor <= STDERR_FILENO) continue;
    const bool isQueue = target.rfind("anon_inode:", 0) == 0;
    isBeforeNodeDescriptors &= !isQueue;
    const bool isSelfPipe =
        target.rfind("pipe:", 0) == 0 && ownTargetCounts.count(target) == 2 && !parentTargets.count(target);
    if (!isBeforeNodeDescriptors && (isQueue || isSelfPipe || target.rfind("/proc", 0) == 0)) continue;
    fcntl(descriptor, F_SETFD, 0);
  }
}

Result<Peer> readPeer(int socket) {
  ucred credentials;
  socklen_t size = sizeof credentials;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) return procfs::getLastSystemError();
  const auto peerNamespace = procfs::readLink(procfs::Path(credentials.pid, "ns/pid"));
  const auto ownNamespace = procfs::readLink("/proc/self/ns/pid");
  return Peer{credentials.pid, credentials.uid,
              credentials.pid > 0 && (!peerNamespace || !ownNamespace || *peerNamespace == *ownNamespace)};
}

}  // namespace gleaner::platform
