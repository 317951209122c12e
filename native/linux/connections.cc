// The connections to given listeners, from sock_diag alone.
#include <algorithm>

#include "linux/socket_table.h"

namespace gleaner::platform {

using namespace socket_table;

Result<ConnectionTable> readConnections(const std::vector<uint64_t>& listenerIds) {
  ConnectionTable table;
  for (const auto protocol : {Socket::Tcp, Socket::Unix}) {
    Rows listeners, rows;
    if (const Failure failure = appendFromDiag(protocol, 1u << kListen, listeners)) return *failure;
    for (const Row& listener : listeners) {
      table.listenerIds.push_back(listener.id);
      if (std::find(listenerIds.begin(), listenerIds.end(), listener.id) == listenerIds.end()) continue;
      // Only on demand: a TCP dump walks the kernel's whole hash table, even if it is empty.
      if (rows.empty()) {
        if (const Failure failure = appendFromDiag(protocol, kAllStates, rows)) return *failure;
      }
      for (const Row& row : rows) {
        if (row.listening) continue;
        if (protocol == Socket::Tcp ? row.port == listener.port : row.nameDigest == listener.nameDigest) {
          table.connections.push_back({listener.id, row.id});
        } else if (row.state == kTimeWait && row.remotePort == listener.port) {
          // Only the end that closed first remains in TIME_WAIT: here the client, so the server's id is `row.peer`.
          table.connections.push_back({listener.id, row.peer});
        }
      }
    }
  }
  return table;
}

}  // namespace gleaner::platform
