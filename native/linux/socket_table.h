// The kernel's tables of sockets, from sock_diag or from /proc/PID/net.
#pragma once

#include <optional>

#include "platform.h"

namespace gleaner::socket_table {

// TCP states. A Unix listener has the same number.
enum : uint32_t { kTimeWait = 6, kCloseWait = 8, kLastAck = 9, kListen = 10, kClosing = 11 };
inline constexpr uint32_t kAllStates = ~0u;

struct Row : Socket {
  uint64_t inode = 0;  // 0 if no process holds it
  uint32_t state = 0;
  uint16_t remotePort = 0;
  uint64_t nameDigest = 0;  // Unix only
};
using Rows = std::vector<Row>;
using Failure = std::optional<ReadError>;

// A `peer` that is no socket's `id`, for a connection whose other end cannot be identified.
inline uint64_t createUnknownPeer(uint64_t inode) { return inode | uint64_t{1} << 52; }

// Appends the sockets of our network namespace whose state is in the bit set `states`.
Failure appendFromDiag(Socket::Protocol protocol, uint32_t states, Rows& rows);
// Appends the sockets listed in `directory`. Slower, and without Unix peers. `scope` keeps the ids of namespaces apart.
Failure appendFromProc(Socket::Protocol protocol, const std::string& directory, const std::string& scope, Rows& rows);
// Sets `peer` to 0 for each TCP connection whose other end is closed.
void clearClosedPeers(Rows& rows);

}  // namespace gleaner::socket_table
