#include "linux/socket_table.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cinttypes>
#include <cstdio>
#include <unordered_set>

#include "linux/procfs.h"
#include "parse/nul_strings.h"

namespace gleaner::socket_table {
namespace {

template <typename Request, typename Visit>
Failure dumpSockets(const Request& request, Visit visit) {
  const procfs::Descriptor netlink(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  struct {
    nlmsghdr header;
    Request body;
  } message{{sizeof message, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}, request};
  if (!netlink || send(*netlink, &message, sizeof message, 0) < 0) return procfs::getLastSystemError();

  alignas(nlmsghdr) char replies[32 * 1024];
  for (;;) {
    const ssize_t length = recv(*netlink, replies, sizeof replies, 0);
    if (length <= 0) return procfs::getLastSystemError();
    for (ssize_t position = 0; position < length;) {
      const auto* header = reinterpret_cast<const nlmsghdr*>(replies + position);
      const char* body = replies + position + NLMSG_HDRLEN;
      if (header->nlmsg_type == NLMSG_DONE || header->nlmsg_type == NLMSG_ERROR) {
        errno = -*reinterpret_cast<const int*>(body);
        return errno == 0 ? Failure() : procfs::getLastSystemError();
      }
      visit(body, replies + position + header->nlmsg_len);
      position += NLMSG_ALIGN(header->nlmsg_len);
    }
  }
}

// An IPv4 client of a `::` listener is in the IPv4 table and its server end in the IPv6 one: encode both as IPv6.
std::string encodeEndpoint(int family, const uint32_t* address, uint16_t port) {
  const uint32_t mapped[4] = {0, 0, htonl(0xffff), address[0]};
  return std::string(reinterpret_cast<const char*>(family == AF_INET ? mapped : address), sizeof mapped) +
         std::string(reinterpret_cast<const char*>(&port), sizeof port);
}

Row createInternetRow(Socket::Protocol protocol, const inet_diag_msg& message, const std::string& scope) {
  const std::string local = encodeEndpoint(message.idiag_family, message.id.idiag_src, message.id.idiag_sport);
  const std::string remote = encodeEndpoint(message.idiag_family, message.id.idiag_dst, message.id.idiag_dport);
  Row row;
  row.protocol = protocol;
  row.inode = message.idiag_inode;
  row.state = message.idiag_state;
  row.listening = row.state == kListen;
  row.port = ntohs(message.id.idiag_sport);
  row.remotePort = ntohs(message.id.idiag_dport);
  row.id = computeDigest(scope + local + remote);
  row.peer = row.remotePort ? computeDigest(scope + remote + local) : 0;
  return row;
}

Failure appendInternetFromDiag(Socket::Protocol protocol, int family, uint32_t states, Rows& rows) {
  inet_diag_req_v2 request{};
  request.sdiag_family = family;
  request.sdiag_protocol = protocol == Socket::Tcp ? IPPROTO_TCP : IPPROTO_UDP;
  request.idiag_states = states;
  return dumpSockets(request, [&](const char* body, const char*) {
    rows.push_back(createInternetRow(protocol, *reinterpret_cast<const inet_diag_msg*>(body), ""));
  });
}

Failure appendUnixFromDiag(uint32_t states, Rows& rows) {
  unix_diag_req request{};
  request.sdiag_family = AF_UNIX;
  request.udiag_states = states;
  request.udiag_show = UDIAG_SHOW_NAME | UDIAG_SHOW_PEER;
  return dumpSockets(request, [&](const char* body, const char* end) {
    const auto& message = *reinterpret_cast<const unix_diag_msg*>(body);
    Row& row = rows.emplace_back();
    row.protocol = Socket::Unix;
    row.listening = message.udiag_state == kListen;
    row.id = row.inode = message.udiag_ino;
    for (const char* position = body + sizeof message; position + sizeof(rtattr) <= end;) {
      const auto& attribute = *reinterpret_cast<const rtattr*>(position);
      const char* value = position + sizeof attribute;
      if (attribute.rta_type == UNIX_DIAG_NAME) {
        row.named = true;
        row.nameDigest = computeDigest(std::string(value, attribute.rta_len - sizeof attribute));
      }
      // The kernel reports inode 0 for a peer that has closed.
      if (attribute.rta_type == UNIX_DIAG_PEER) row.peer = *reinterpret_cast<const uint32_t*>(value);
      position += RTA_ALIGN(attribute.rta_len);
    }
  });
}

// Not `readAtomically`: one read of these files returns at most a page.
template <typename Visit>
Failure forEachLine(const std::string& path, Visit visit) {
  const procfs::Descriptor file = procfs::openFile(path.c_str());
  if (!file) return procfs::getLastSystemError();
  std::string text;
  char buffer[16 * 1024];
  for (ssize_t length; (length = read(*file, buffer, sizeof buffer)) != 0; text.append(buffer, length)) {
    if (length < 0) return procfs::getLastSystemError();
  }
  for (size_t start = 0, end; (end = text.find('\n', start)) != text.npos; start = end + 1) {
    visit(text.substr(start, end - start).c_str());
  }
  return {};
}

void parseAddress(const char* hex, uint32_t* words) {
  sscanf(hex, "%8x%8x%8x%8x", words, words + 1, words + 2, words + 3);
}

Failure appendInternetFromProc(Socket::Protocol protocol, int family, const std::string& path, const std::string& scope,
                               Rows& rows) {
  return forEachLine(path, [&](const char* line) {
    inet_diag_msg message{};
    char local[33], remote[33];
    uint16_t localPort, remotePort;
    const int fieldCount = sscanf(line, "%*d: %32[0-9A-F]:%hx %32[0-9A-F]:%hx %hhx %*s %*s %*s %*s %*s %u", local,
                                  &localPort, remote, &remotePort, &message.idiag_state, &message.idiag_inode);
    if (fieldCount != 6) return;
    message.idiag_family = family;
    message.id.idiag_sport = htons(localPort);
    message.id.idiag_dport = htons(remotePort);
    parseAddress(local, message.id.idiag_src);
    parseAddress(remote, message.id.idiag_dst);
    rows.push_back(createInternetRow(protocol, message, scope));
  });
}

Failure appendUnixFromProc(const std::string& path, Rows& rows) {
  return forEachLine(path, [&](const char* line) {
    constexpr unsigned kAcceptsConnections = 1 << 16, kConnected = 3;
    Row row;
    unsigned flags, state;
    char nameStart;
    const int fieldCount = sscanf(line, "%*s %*x %*x %x %*x %x %" SCNu64 " %c", &flags, &state, &row.inode, &nameStart);
    if (fieldCount < 3) return;
    row.protocol = Socket::Unix;
    row.listening = flags & kAcceptsConnections;
    row.named = fieldCount == 4;
    row.id = row.inode;
    if (row.named && !row.listening && state == kConnected) row.peer = createUnknownPeer(row.inode);
    rows.push_back(row);
  });
}

}  // namespace

Failure appendFromDiag(Socket::Protocol protocol, uint32_t states, Rows& rows) {
  if (protocol == Socket::Unix) return appendUnixFromDiag(states, rows);
  const Failure failure = appendInternetFromDiag(protocol, AF_INET, states, rows);
  return failure ? failure : appendInternetFromDiag(protocol, AF_INET6, states, rows);
}

Failure appendFromProc(Socket::Protocol protocol, const std::string& directory, const std::string& scope, Rows& rows) {
  if (protocol == Socket::Unix) return appendUnixFromProc(directory + "/unix", rows);
  const std::string path = directory + (protocol == Socket::Tcp ? "/tcp" : "/udp");
  if (const Failure failure = appendInternetFromProc(protocol, AF_INET, path, scope, rows)) return failure;
  const Failure failure = appendInternetFromProc(protocol, AF_INET6, path + '6', scope, rows);
  // A kernel without IPv6 has no such file.
  return failure && failure->code == std::string_view("ENOENT") ? Failure() : failure;
}

void clearClosedPeers(Rows& rows) {
  std::unordered_set<uint64_t> openIds;
  for (const Row& row : rows) {
    if (row.protocol == Socket::Tcp && row.inode) openIds.insert(row.id);
  }
  for (Row& row : rows) {
    // A FIN also comes from a peer that has only shut down its write side, and still holds its socket.
    const bool hasReceivedFin =
        row.state == kCloseWait || row.state == kLastAck || row.state == kClosing || row.state == kTimeWait;
    if (row.protocol == Socket::Tcp && hasReceivedFin && !openIds.count(row.peer)) row.peer = 0;
  }
}

}  // namespace gleaner::socket_table
