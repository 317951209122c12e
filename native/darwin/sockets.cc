#include <set>

#include "darwin/kernel.h"
#include "parse/nul_strings.h"

namespace gleaner::platform {

using namespace darwin;

namespace {

// A `handle` is a hash of a kernel address, so any 53 of its bits are enough to identify it.
uint64_t toId(uint64_t handle) { return handle & ((uint64_t{1} << 53) - 1); }

// Returns an errno, or 0.
template <typename Info>
int fetchDescriptor(int32_t pid, int32_t descriptor, int flavor, Info& info) {
  const int length = proc_pidfdinfo(pid, descriptor, flavor, &info, sizeof info);
  return length == sizeof info ? 0 : length > 0 ? EIO : errno;
}

// The descriptor was closed after it was listed, or is of another type.
bool isAbsent(int error) { return error == EBADF || error == ENOTSOCK; }

Result<std::vector<proc_fdinfo>> listDescriptors(int32_t pid) {
  std::vector<proc_fdinfo> descriptors(256);
  for (int attempt = 0; attempt < kMaxAttempts; attempt++) {
    const int capacity = descriptors.size() * sizeof(proc_fdinfo);
    errno = 0;  // 0 is also the length of an empty list
    const int length = proc_pidinfo(pid, PROC_PIDLISTFDS, 0, descriptors.data(), capacity);
    if (length <= 0 && errno != 0) return toProcessError(pid, errno);
    if (length < capacity) {
      descriptors.resize(length / sizeof(proc_fdinfo));
      return descriptors;
    }
    descriptors.resize(descriptors.size() * 4);  // the list was truncated without an error
  }
  return kRetriesExhausted;
}

// Both ends of a connection from an IPv4 client to an IPv6 listener must have the same encoding.
template <typename Address>
std::string encodeEndpoint(const in_sockinfo& socket, const Address& address, int port) {
  const std::string_view bytes(reinterpret_cast<const char*>(&address), sizeof address);
  const size_t addressLength = (socket.insi_vflag & INI_IPV4) ? sizeof(in_addr) : sizeof(in6_addr);
  return std::string(bytes.substr(bytes.size() - addressLength)) + std::to_string(port) + '/';
}

Socket toInternetSocket(const socket_info& info) {
  const bool isTcp = info.soi_kind == SOCKINFO_TCP;
  const in_sockinfo& endpoints = isTcp ? info.soi_proto.pri_tcp.tcpsi_ini : info.soi_proto.pri_in;
  Socket socket;
  socket.protocol = isTcp ? Socket::Tcp : Socket::Udp;
  socket.port = ntohs(static_cast<uint16_t>(endpoints.insi_lport));
  socket.listening = isTcp && info.soi_proto.pri_tcp.tcpsi_state == TSI_S_LISTEN;
  socket.id = toId(info.soi_so);
  if (endpoints.insi_fport) {
    // No system-wide table pairs the two ends, so `id` and `peer` are derived from the addresses.
    const std::string local = encodeEndpoint(endpoints, endpoints.insi_laddr, endpoints.insi_lport);
    const std::string foreign = encodeEndpoint(endpoints, endpoints.insi_faddr, endpoints.insi_fport);
    socket.id = computeDigest(local + foreign);
    socket.peer = computeDigest(foreign + local);
  }
  return socket;
}

Socket toUnixSocket(const socket_info& info) {
  Socket socket;
  socket.protocol = Socket::Unix;
  socket.listening = info.soi_options & SO_ACCEPTCONN;
  socket.named = info.soi_proto.pri_un.unsi_addr.ua_sun.sun_path[0] != '\0';
  socket.id = toId(info.soi_so);
  socket.peer = toId(info.soi_proto.pri_un.unsi_conn_so);
  return socket;
}

bool hasReceivedFin(const socket_info& info) {
  const int state = info.soi_proto.pri_tcp.tcpsi_state;
  return state == TSI_S_CLOSED || state == TSI_S__CLOSE_WAIT || state == TSI_S_CLOSING || state == TSI_S_LAST_ACK ||
         state == TSI_S_TIME_WAIT;
}

bool hasLocalPeer(const socket_info& info) {
  const in_sockinfo& endpoints = info.soi_proto.pri_tcp.tcpsi_ini;
  return encodeEndpoint(endpoints, endpoints.insi_laddr, 0) == encodeEndpoint(endpoints, endpoints.insi_faddr, 0);
}

class DescriptorReader final : public SocketReader {
 public:
  Result<std::vector<Socket>> read(int32_t pid) override {
    const auto infos = listSockets(pid);
    if (!infos) return infos.error();
    std::vector<Socket> sockets;
    for (const socket_info& info : *infos) {
      const bool isTcp = info.soi_kind == SOCKINFO_TCP;
      const bool isUdp = info.soi_kind == SOCKINFO_IN && info.soi_protocol == IPPROTO_UDP;
      if (isTcp || isUdp) sockets.push_back(toInternetSocket(info));
      if (info.soi_kind == SOCKINFO_UN) sockets.push_back(toUnixSocket(info));
      if (!isTcp || !sockets.back().peer || !hasReceivedFin(info)) continue;
      // A FIN also comes from a peer that has only shut down its write side, and still holds its socket.
      const bool mayBeHalfClosed = info.soi_proto.pri_tcp.tcpsi_state == TSI_S__CLOSE_WAIT && hasLocalPeer(info);
      if (!mayBeHalfClosed || !isOpen(sockets.back().peer)) sockets.back().peer = 0;
    }
    return sockets;
  }

 private:
  // Whether any process has the socket `id` open. The first call reads every process.
  bool isOpen(uint64_t id) {
    if (!std::exchange(hasOpenIds_, true)) {
      const auto pids = listPids();
      for (const int32_t pid : pids ? *pids : std::vector<int32_t>()) {
        const auto infos = listSockets(pid);
        if (!infos) continue;
        for (const socket_info& info : *infos) {
          if (info.soi_kind == SOCKINFO_TCP) openIds_.insert(toInternetSocket(info).id);
        }
      }
    }
    return openIds_.count(id);
  }

  static Result<std::vector<socket_info>> listSockets(int32_t pid) {
    const auto descriptors = listDescriptors(pid);
    if (!descriptors) return descriptors.error();
    std::vector<socket_info> infos;
    std::set<uint64_t> handles;
    for (const proc_fdinfo& descriptor : *descriptors) {
      if (descriptor.proc_fdtype != PROX_FDTYPE_SOCKET) continue;
      socket_fdinfo info{};
      const int error = fetchDescriptor(pid, descriptor.proc_fd, PROC_PIDFDSOCKETINFO, info);
      if (isAbsent(error)) continue;
      if (error) return toProcessError(pid, error);
      if (handles.insert(info.psi.soi_so).second) infos.push_back(info.psi);
    }
    return infos;
  }

  bool hasOpenIds_ = false;
  std::set<uint64_t> openIds_;
};

}  // namespace

std::unique_ptr<SocketReader> openSocketReader() { return std::make_unique<DescriptorReader>(); }

Result<ConnectionTable> readConnections(const std::vector<uint64_t>&) {
  return ReadError{ReadError::Hidden, "ENOTSUP"};
}

Result<uint64_t> readInputChannel(int32_t pid) {
  socket_fdinfo socket{};
  int error = fetchDescriptor(pid, 0, PROC_PIDFDSOCKETINFO, socket);
  if (!error) return toId(socket.psi.soi_so);
  if (!isAbsent(error)) return toProcessError(pid, error);

  pipe_fdinfo pipe{};
  error = fetchDescriptor(pid, 0, PROC_PIDFDPIPEINFO, pipe);
  if (!error) return toId(pipe.pipeinfo.pipe_handle);
  if (!isAbsent(error)) return toProcessError(pid, error);
  return uint64_t{0};
}

}  // namespace gleaner::platform
