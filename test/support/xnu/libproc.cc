#include <libproc.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "kernel.h"

static_assert(sizeof(proc_bsdinfo) == 136 && sizeof(proc_taskinfo) == 96 && sizeof(proc_vnodepathinfo) == 2352 &&
              sizeof(proc_fdinfo) == 8 && sizeof(socket_fdinfo) == 792);

namespace xnu {
namespace {

template <typename Info>
int writeReply(const Info& info, void* buffer, int size) {
  if (size < static_cast<int>(sizeof info)) return failWithErrno(ENOMEM, 0);
  memcpy(buffer, &info, sizeof info);
  return decrementSetting("short-replies") ? sizeof info / 2 : sizeof info;
}

// Truncates `items` to `size` without an error, as libproc does.
template <typename Item>
int writeListReply(const std::vector<Item>& items, size_t estimate, void* buffer, int size) {
  if (!buffer) return (estimate + 20) * sizeof(Item);
  const size_t length = std::min(items.size(), size / sizeof(Item)) * sizeof(Item);
  if (length) memcpy(buffer, items.data(), length);
  return length;
}

proc_bsdinfo createBsdInfo(const Task& task) {
  proc_bsdinfo info{};
  info.pbi_start_tvsec = task.startMicros / 1'000'000;
  info.pbi_start_tvusec = task.startMicros % 1'000'000;
  task.readName().copy(info.pbi_name, sizeof info.pbi_name - 1);
  return info;
}

// Written by offset, to test the back end's own declaration of this private struct.
struct alignas(8) PrivateIds {
  char bytes[56] = {};
  template <typename Value>
  void set(size_t offset, Value value) {
    memcpy(bytes + offset, &value, sizeof value);
  }
};

PrivateIds createUniqueIds(const Task& task) {
  const auto getUniqueId = [](int pid) -> uint64_t { return pid + (readIntSetting(pid, "reuses") + 1) * 10'000'000; };
  constexpr int kUnknownPid = 9'999'999;
  const int originalParent = readIntSetting(task.pid, "forker", task.ppid == 1 ? kUnknownPid : task.ppid);
  const bool isReset = isReleaseAtLeast(13) && readIntSetting(task.pid, "execs");
  PrivateIds ids;
  ids.set(16, getUniqueId(task.pid));
  ids.set(24, getUniqueId(!isReset ? originalParent : task.debugger ? task.debugger : task.ppid));
  ids.set(32, getPidVersion(task.pid));
  if (isReleaseAtLeast(15.4)) ids.set(36, getPidVersion(originalParent));
  return ids;
}

int writeTaskInfo(int pid, void* buffer, int size) {
  const auto usage = host::readUsage(pid);
  if (!usage) return failWithErrno(ESRCH, 0);
  proc_taskinfo info{};
  info.pti_total_user = info.pti_total_system = usage->cpuSeconds * getTicksPerSecond() / 2;
  info.pti_resident_size = usage->residentBytes;
  return writeReply(info, buffer, size);
}

int writeCwdInfo(int pid, void* buffer, int size) {
  const auto cwd = host::readCwd(pid);
  if (!cwd) return failWithErrno(cwd.isNotFound() ? ESRCH : EPERM, 0);
  const auto status = statPath("/proc/" + std::to_string(pid) + "/cwd").value_or(FileStatus());
  const std::string replyMode = cwd->removed ? readSetting("removed-cwd").value_or("path") : "path";
  if (replyMode == "error") return failWithErrno(ENOENT, 0);
  proc_vnodepathinfo info{};
  if (replyMode == "path") cwd->path.copy(info.pvi_cdir.vip_path, MAXPATHLEN - 1);
  info.pvi_cdir.vip_vi.vi_stat.vst_dev = status.device;
  info.pvi_cdir.vip_vi.vi_stat.vst_ino = status.inode;
  return writeReply(info, buffer, size);
}

int writeDescriptorList(int pid, void* buffer, int size) {
  std::vector<proc_fdinfo> list;
  for (long count = readIntSetting(pid, "closed-sockets"); count > 0; count--) {
    list.push_back({static_cast<int>(100'000 + count), PROX_FDTYPE_SOCKET});
  }
  constexpr uint32_t kTypes[] = {PROX_FDTYPE_VNODE, PROX_FDTYPE_PIPE, PROX_FDTYPE_SOCKET};
  for (const Descriptor& descriptor : listDescriptors(pid))
    list.push_back({descriptor.number, kTypes[descriptor.kind]});
  return writeListReply(list, list.size(), buffer, size);
}

// The kernel's handles use all 64 bits.
uint64_t toHandle(uint64_t inode) { return inode * 0x9e3779b97f4a7c15; }

void describeInternet(const InternetSocket& socket, socket_info& info) {
  info.soi_kind = socket.isTcp ? SOCKINFO_TCP : SOCKINFO_IN;
  info.soi_protocol = socket.isTcp ? IPPROTO_TCP : IPPROTO_UDP;
  if (socket.isTcp) info.soi_proto.pri_tcp.tcpsi_state = socket.isListening ? TSI_S_LISTEN : TSI_S_ESTABLISHED;
  if (socket.isCloseWait) info.soi_proto.pri_tcp.tcpsi_state = TSI_S__CLOSE_WAIT;
  in_sockinfo& endpoints = info.soi_proto.pri_in;
  endpoints.insi_vflag = socket.isIpv4 ? INI_IPV4 : INI_IPV6;
  endpoints.insi_lport = htons(socket.localPort);
  endpoints.insi_fport = htons(socket.foreignPort);
  memcpy(&endpoints.insi_laddr, socket.local, sizeof socket.local);
  memcpy(&endpoints.insi_faddr, socket.foreign, sizeof socket.foreign);
}

void describeUnix(int pid, uint64_t inode, socket_info& info) {
  const auto sockets = host::openSocketReader()->read(pid);
  if (!sockets) return;
  for (const gleaner::Socket& socket : *sockets) {
    if (socket.protocol != gleaner::Socket::Unix || socket.id != inode) continue;
    info.soi_kind = SOCKINFO_UN;
    info.soi_options = socket.listening ? SO_ACCEPTCONN : 0;
    info.soi_proto.pri_un.unsi_conn_so = toHandle(socket.peer);
    if (socket.named) info.soi_proto.pri_un.unsi_addr.ua_sun.sun_path[0] = '/';
  }
}

}  // namespace
}  // namespace xnu

using namespace xnu;

int proc_listpids(uint32_t type, uint32_t, void* buffer, int size) {
  auto pids = host::listPids();
  if (type != PROC_ALL_PIDS || !pids) return failWithErrno(EINVAL, 0);
  pids->push_back(0);
  const size_t estimate = pids->size();
  if (buffer && decrementSetting("bursts")) pids->insert(pids->begin(), 500, 5'000'000);
  return writeListReply(*pids, estimate, buffer, size);
}

int proc_pidinfo(int pid, int flavor, uint64_t argument, void* buffer, int size) {
  if (injectFailure("info")) return 0;
  const auto task = findTask(pid);
  const bool findsZombies = argument && (flavor == PROC_PIDTBSDINFO || flavor == 17 || flavor == 18);
  if (!task || (task->isExitingOrZombie() && !findsZombies)) return failWithErrno(ESRCH, 0);
  if (task->belongsToOtherUser() && flavor != 17) return failWithErrno(EPERM, 0);
  switch (flavor) {
    case PROC_PIDTBSDINFO:
      return writeReply(createBsdInfo(*task), buffer, size);
    case 17:
      return writeReply(createUniqueIds(*task), buffer, size);
    case 18:
      return writeReply(std::pair(createBsdInfo(*task), createUniqueIds(*task)), buffer, size);
    case PROC_PIDTASKINFO:
      return writeTaskInfo(pid, buffer, size);
    case PROC_PIDVNODEPATHINFO:
      return writeCwdInfo(pid, buffer, size);
    case PROC_PIDLISTFDS:
      return writeDescriptorList(pid, buffer, size);
    case PROC_PIDTHREADID64INFO: {
      proc_threadinfo info{};
      info.pth_run_state = host::isThreadWaiting(argument) ? TH_STATE_UNINTERRUPTIBLE : TH_STATE_RUNNING;
      return writeReply(info, buffer, size);
    }
    default:
      return failWithErrno(EINVAL, 0);
  }
}

int proc_pidfdinfo(int pid, int number, int flavor, void* buffer, int size) {
  if (injectFailure("descriptor")) return 0;
  const auto task = findTask(pid);
  if (!task || task->isExitingOrZombie()) return failWithErrno(ESRCH, 0);
  if (task->belongsToOtherUser()) return failWithErrno(EPERM, 0);
  const auto descriptor = readDescriptor(pid, number);
  if (!descriptor) return failWithErrno(EBADF, 0);
  const uint32_t openFlags = (descriptor->canRead ? 1 : 0) | (descriptor->canWrite ? 2 : 0);
  if (flavor == PROC_PIDFDVNODEINFO) {
    vnode_fdinfo info{};
    info.pfi.fi_openflags = openFlags;
    info.pvi.vi_stat.vst_mode = descriptor->mode;
    info.pvi.vi_stat.vst_ino = descriptor->inode;
    return descriptor->kind == Descriptor::File ? writeReply(info, buffer, size) : failWithErrno(EBADF, 0);
  }
  if (flavor == PROC_PIDFDPIPEINFO) {
    pipe_fdinfo info{};
    info.pfi.fi_openflags = openFlags;
    info.pipeinfo.pipe_handle = toHandle(descriptor->inode);
    info.pipeinfo.pipe_peerhandle = ~info.pipeinfo.pipe_handle;
    if (!descriptor->canRead) std::swap(info.pipeinfo.pipe_handle, info.pipeinfo.pipe_peerhandle);
    if (const auto streams = host::readStreams(pid)) {
      for (const gleaner::Stream& stream : *streams) {
        if (stream.fd == number) info.pipeinfo.pipe_stat.vst_size = stream.unreadBytes;
      }
    }
    return descriptor->kind == Descriptor::Pipe ? writeReply(info, buffer, size) : failWithErrno(EBADF, 0);
  }
  if (flavor != PROC_PIDFDSOCKETINFO) return failWithErrno(EINVAL, 0);
  if (descriptor->kind != Descriptor::Socket) return failWithErrno(ENOTSOCK, 0);
  socket_fdinfo info{};
  info.psi.soi_so = toHandle(descriptor->inode);
  describeUnix(pid, descriptor->inode, info.psi);
  if (info.psi.soi_kind != SOCKINFO_UN) {
    if (const auto socket = findInternetSocket(descriptor->inode)) describeInternet(*socket, info.psi);
  }
  return writeReply(info, buffer, size);
}

int proc_pid_rusage(int pid, int flavor, rusage_info_t* buffer) {
  if (flavor != RUSAGE_INFO_V4) return failWithErrno(EINVAL);
  const auto task = findTask(pid);
  if (task && task->belongsToOtherUser()) return failWithErrno(EPERM);
  const auto counters = host::readIoCounters(pid);
  if (!counters) return failWithErrno(counters.isNotFound() ? ESRCH : EPERM);
  rusage_info_v4 usage{};
  usage.ri_logical_writes = counters->writtenBytes;
  memcpy(buffer, &usage, sizeof usage);
  return 0;
}

int proc_pidpath(int pid, void* buffer, uint32_t size) {
  const auto task = findTask(pid);
  if (!task || task->isExitingOrZombie()) return failWithErrno(ESRCH, 0);
  const auto path = host::readExecutable(pid);
  if (!path) return failWithErrno(path.isNotFound() ? ESRCH : EPERM, 0);
  if (!statPath(*path)) return failWithErrno(ENOENT, 0);
  if (size <= path->size()) return failWithErrno(ENOMEM, 0);
  memcpy(buffer, path->c_str(), path->size() + 1);
  return path->size();
}
