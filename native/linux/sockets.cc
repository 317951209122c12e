// A process's descriptors give socket inodes. The socket tables give the protocol, state and peer of each inode.
#include <sys/xattr.h>

#include <cstdlib>
#include <map>
#include <unordered_map>

#include "linux/procfs.h"
#include "linux/socket_table.h"

namespace gleaner::platform {
namespace {

using namespace socket_table;
using SocketsByInode = std::unordered_map<uint64_t, Socket>;

// `scope` is empty for our own network namespace, the only one that sock_diag covers.
Result<SocketsByInode> readNamespace(const std::string& directory, const std::string& scope) {
  Rows rows;
  for (const auto protocol : {Socket::Tcp, Socket::Udp, Socket::Unix}) {
    // A sandbox may refuse sock_diag, and a kernel may lack the module for one protocol.
    if (scope.empty() && !appendFromDiag(protocol, ~(1u << kTimeWait), rows)) continue;
    if (const Failure failure = appendFromProc(protocol, directory, scope, rows)) return *failure;
  }
  clearClosedPeers(rows);
  SocketsByInode sockets;
  for (const Row& row : rows) sockets.emplace(row.inode, row);
  return sockets;
}

procfs::Path getDescriptorPath(int32_t pid, int32_t descriptor) { return {pid, "fd/" + std::to_string(descriptor)}; }

bool isUnixSocket(const char* path) {
  char name[32] = "";
  return getxattr(path, "system.sockprotoname", name, sizeof name - 1) > 0 && std::string_view(name, 4) == "UNIX";
}

class TableReader final : public SocketReader {
 public:
  Result<std::vector<Socket>> read(int32_t pid) override {
    const auto descriptors = procfs::listNumericEntries(procfs::Path(pid, "fd"));
    if (!descriptors) return procfs::toRetryableIfEperm(descriptors.error());
    std::map<uint64_t, int32_t> descriptorsByInode;
    for (const int32_t descriptor : *descriptors) {
      const auto target = procfs::readLink(getDescriptorPath(pid, descriptor));
      if (!target && !target.isNotFound()) return procfs::toRetryableIfEperm(target.error());
      constexpr std::string_view kPrefix = "socket:[";
      if (target && target->rfind(kPrefix, 0) == 0)
        descriptorsByInode.emplace(strtoull(target->c_str() + kPrefix.size(), nullptr, 10), descriptor);
    }

    std::vector<Socket> sockets;
    for (const auto& [inode, descriptor] : descriptorsByInode) {
      auto socket = findSocket("", pid, inode);
      if (socket && !*socket) socket = findSocket(readScope(pid), pid, inode);
      if (!socket) return socket.error();
      if (*socket) {
        sockets.push_back(**socket);
      } else if (descriptor > STDERR_FILENO && isUnixSocket(getDescriptorPath(pid, descriptor))) {
        // An accepted Unix connection is listed in its client's namespace, which may be any.
        sockets.push_back({Socket::Unix, false, true, 0, inode, createUnknownPeer(inode)});
      }
    }
    return sockets;
  }

 private:
  // The name of the network namespace of `pid`; empty for our own.
  static std::string readScope(int32_t pid) {
    const auto ownNamespace = procfs::readLink("/proc/self/ns/net");
    const auto processNamespace = procfs::readLink(procfs::Path(pid, "ns/net"));
    return ownNamespace && processNamespace && *ownNamespace != *processNamespace ? *processNamespace : "";
  }

  // Null if the namespace `scope` does not list `inode`.
  Result<const Socket*> findSocket(const std::string& scope, int32_t pid, uint64_t inode) {
    auto table = tablesByScope_.find(scope);
    if (table == tablesByScope_.end()) {
      auto sockets = readNamespace(scope.empty() ? "/proc/net" : std::string(procfs::Path(pid, "net")), scope);
      if (!sockets) return sockets.error();
      table = tablesByScope_.emplace(scope, std::move(*sockets)).first;
    }
    const auto entry = table->second.find(inode);
    return entry == table->second.end() ? nullptr : &entry->second;
  }

  std::map<std::string, SocketsByInode> tablesByScope_;
};

}  // namespace

std::unique_ptr<SocketReader> openSocketReader() { return std::make_unique<TableReader>(); }

}  // namespace gleaner::platform
