#include <sys/socket.h>
#include <sys/time.h>
#include <sys/ucred.h>
#include <sys/un.h>

#include "darwin/kernel.h"

namespace gleaner::platform {

using namespace darwin;

Result<SystemInfo> readSystemInfo() {
  char bootId[64] = {};
  size_t length = sizeof bootId;
  if (sysctlbyname("kern.bootsessionuuid", bootId, &length, nullptr, 0) != 0) return toSystemError(errno);
  SystemInfo system;
  system.bootId = fieldToString(bootId);
  system.startUnitsPerSecond = kMicrosPerSecond;
  system.hasRaceFreeSignals = getAuditTokenSignalFunction() != nullptr;
  return system;
}

uint64_t getKernelTime() {
  timeval time{};
  gettimeofday(&time, nullptr);
  return toMicroseconds(time.tv_sec, time.tv_usec);
}

bool becomeSubreaper() { return false; }

// On macOS Node spawns with POSIX_SPAWN_CLOEXEC_DEFAULT, so no flag of ours can pass a descriptor on.
void clearInheritedCloseOnExec() {}

Result<Peer> readPeer(int socket) {
  xucred credentials{};
  socklen_t length = sizeof credentials;
  if (getsockopt(socket, SOL_LOCAL, LOCAL_PEERCRED, &credentials, &length) != 0) return toSystemError(errno);
  Peer peer;
  peer.uid = credentials.cr_uid;
  // The pid goes when the peer closes, and a client may send its line and close before we accept.
  length = sizeof peer.pid;
  if (getsockopt(socket, SOL_LOCAL, LOCAL_PEERPID, &peer.pid, &length) != 0) peer.pid = 0;
  return peer;
}

}  // namespace gleaner::platform
