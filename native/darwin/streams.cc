// The pipes, I/O counters and signal dispositions of one process.
#include <signal.h>
#include <sys/stat.h>

#include "darwin/kernel.h"
#include "parse/nul_strings.h"

namespace gleaner::platform {

using namespace darwin;

namespace {

// FREAD and FWRITE in `fi_openflags`.
constexpr uint32_t kReadable = 1;
constexpr uint32_t kWritable = 2;

uint64_t toChannel(uint64_t handle) { return handle & ((uint64_t{1} << 53) - 1); }

// Calls `visit(fd, info)` for each descriptor of `type` that is still open.
template <typename Info, typename Visit>
Result<bool> visitDescriptors(int32_t pid, uint32_t type, int flavor, Visit visit) {
  std::vector<proc_fdinfo> descriptors(256);
  for (int attempt = 0; attempt < kMaxAttempts; attempt++, descriptors.resize(descriptors.size() * 4)) {
    const int capacity = descriptors.size() * sizeof(proc_fdinfo);
    errno = 0;  // 0 is also the length of an empty list
    const int length = proc_pidinfo(pid, PROC_PIDLISTFDS, 0, descriptors.data(), capacity);
    if (length <= 0 && errno != 0) return toProcessError(pid, errno);
    if (length == capacity) continue;
    descriptors.resize(length / sizeof(proc_fdinfo));
    for (const proc_fdinfo& descriptor : descriptors) {
      if (descriptor.proc_fdtype != type) continue;
      Info info{};
      const int size = proc_pidfdinfo(pid, descriptor.proc_fd, flavor, &info, sizeof info);
      if (size == sizeof info) {
        visit(descriptor.proc_fd, info);
      } else if (size > 0 || (errno != EBADF && errno != ENOTSOCK && errno != ENOENT)) {
        return toProcessError(pid, size > 0 ? EIO : errno);
      }
    }
    return true;
  }
  return kRetriesExhausted;
}

}  // namespace

Result<std::vector<Stream>> readStreams(int32_t pid) {
  std::vector<Stream> streams;
  // Each end of a pipe has its own handle. The channel is that of the reading end.
  const auto addPipe = [&](int32_t fd, const pipe_fdinfo& info) {
    const bool canRead = info.pfi.fi_openflags & kReadable;
    streams.push_back({fd, canRead ? toChannel(info.pipeinfo.pipe_handle) : 0,
                       canRead ? 0 : toChannel(info.pipeinfo.pipe_peerhandle), false,
                       canRead ? static_cast<uint32_t>(info.pipeinfo.pipe_stat.vst_size) : 0});
  };
  const auto addSocketPair = [&](int32_t fd, const socket_fdinfo& info) {
    const un_sockinfo& endpoints = info.psi.soi_proto.pri_un;
    if (info.psi.soi_kind != SOCKINFO_UN || endpoints.unsi_addr.ua_sun.sun_path[0] ||
        endpoints.unsi_caddr.ua_sun.sun_path[0])
      return;
    streams.push_back(
        {fd, toChannel(info.psi.soi_so), toChannel(endpoints.unsi_conn_so), true, info.psi.soi_rcv.sbi_cc});
  };
  const auto addFifo = [&](int32_t fd, const vnode_fdinfo& info) {
    const vinfo_stat& file = info.pvi.vi_stat;
    if (!S_ISFIFO(file.vst_mode)) return;
    const uint64_t channel = computeDigest(std::to_string(file.vst_dev) + ':' + std::to_string(file.vst_ino));
    const uint32_t flags = info.pfi.fi_openflags;
    streams.push_back({fd, (flags & kReadable) ? channel : 0, (flags & kWritable) ? channel : 0, false, 0});
  };
  auto result = visitDescriptors<pipe_fdinfo>(pid, PROX_FDTYPE_PIPE, PROC_PIDFDPIPEINFO, addPipe);
  if (result) result = visitDescriptors<socket_fdinfo>(pid, PROX_FDTYPE_SOCKET, PROC_PIDFDSOCKETINFO, addSocketPair);
  if (result) result = visitDescriptors<vnode_fdinfo>(pid, PROX_FDTYPE_VNODE, PROC_PIDFDVNODEINFO, addFifo);
  if (!result) return result.error();
  return streams;
}

Result<IoCounters> readIoCounters(int32_t pid) {
  rusage_info_v4 usage{};
  if (proc_pid_rusage(pid, RUSAGE_INFO_V4, reinterpret_cast<rusage_info_t*>(&usage)) != 0)
    return toProcessError(pid, errno);
  IoCounters counters{usage.ri_diskio_bytesread, usage.ri_logical_writes + usage.ri_diskio_byteswritten, 0};
  const auto result =
      visitDescriptors<vnode_fdinfo>(pid, PROX_FDTYPE_VNODE, PROC_PIDFDVNODEINFO, [&](int32_t, const auto& info) {
        if ((info.pfi.fi_openflags & kWritable) && S_ISREG(info.pvi.vi_stat.vst_mode)) counters.writableFileCount++;
      });
  if (!result) return result.error();
  return counters;
}

Result<SignalDispositions> readSignalDispositions(int32_t pid) {
  const auto row = readRow(pid);
  if (!row) return row.error();
  return SignalDispositions{(row->kp_proc.p_sigcatch >> (SIGTERM - 1) & 1) != 0,
                            (row->kp_proc.p_sigignore >> (SIGTERM - 1) & 1) != 0,
                            (row->kp_proc.p_sigignore >> (SIGINT - 1) & 1) != 0};
}

}  // namespace gleaner::platform
