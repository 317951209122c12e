// The operating system interface, implemented once in linux/ and once in darwin/.
// Every function may be called from any thread. None forks, and none contains policy.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "result.h"

namespace gleaner {

// Identifies a process: `pid` alone is reused, but not together with `start`, the kernel's raw start time.
struct Identity {
  int32_t pid = 0;
  uint64_t start = 0;
};

// `Dead` is a zombie with no thread left. `Exiting` has begun to exit and has lost its memory and cwd.
enum class State { Running, Sleeping, Blocked, Stopped, Exiting, Dead };

struct Process : Identity {
  int32_t ppid = 0;
  int32_t pgid = 0;
  int32_t sid = 0;
  uint32_t uid = 0;             // effective
  uint32_t terminal = 0;        // device number of the controlling terminal; 0 for none
  int32_t foregroundGroup = 0;  // of that terminal; 0 for none
  State state = State::Sleeping;
  bool awaitsExec = false;  // has not called exec since its fork, so it has its parent's environment
  bool isKernel = false;
  double cpuSeconds = 0;  // NaN if the process table lacks it; `readUsage` always provides it
};

struct Usage {
  double cpuSeconds = 0;
  uint64_t residentBytes = 0;
};

struct Cwd {
  std::string path;  // a real path; the former path if `removed`
  bool removed = false;
};

struct Socket {
  enum Protocol { Tcp, Udp, Unix };
  Protocol protocol = Tcp;
  bool listening = false;
  bool named = false;  // Unix only: a listener or a connection it accepted, never a socketpair or a client
  uint16_t port = 0;   // local
  // For the two ends of one connection, the `peer` of each is the `id` of the other. Both are below 2^53.
  // `peer` is 0 unless the other end is open. It matches no socket's `id` if that end cannot be identified.
  uint64_t id = 0;
  uint64_t peer = 0;
};

// A descriptor of a pipe, FIFO or Unix socket pair. What is written to channel X is read from channel X.
struct Stream {
  int32_t fd = 0;
  uint64_t readChannel = 0;  // below 2^53; 0 where the descriptor cannot read
  uint64_t writeChannel = 0;
  bool isSocket = false;
  uint32_t unreadBytes = 0;  // always 0 for a FIFO
};

// Only a change of the byte counts is meaningful: the systems count different things.
struct IoCounters {
  uint64_t readBytes = 0;
  uint64_t writtenBytes = 0;
  uint32_t writableFileCount = 0;  // descriptors of regular files that are open for writing
};

struct SignalDispositions {
  bool catchesTerm = false;
  bool ignoresTerm = false;
  bool ignoresInterrupt = false;
};

struct SystemInfo {
  std::string bootId;
  std::string pidNamespace;  // empty where there are none
  double startUnitsPerSecond = 0;
  bool hasRaceFreeSignals = false;  // a signal cannot reach a reused pid (pidfd, audit token)
  bool hasIncrementalScan = false;  // a `TableCursor` reads only newly allocated pids
};

struct Peer {
  int32_t pid = 0;  // in our pid namespace; 0 if the peer is not visible in it
  uint32_t uid = 0;
  bool sharesPidNamespace = true;
};

enum class Signal { Term, Kill, Stop, Continue };

namespace platform {

// Fails if the mounted process table belongs to another pid namespace, because its pids would be wrong.
Result<SystemInfo> readSystemInfo();
// The current time, in the unit and epoch of `Identity::start`.
uint64_t getKernelTime();

// Returns a zombie with state `Dead`, and `NotFound` if `pid` is a thread id.
Result<Process> readProcess(int32_t pid);
// Every visible process. Fails as a whole, instead of omitting a process that could not be read.
Result<std::vector<Process>> readTable();
Result<std::vector<int32_t>> listPids();

Result<Usage> readUsage(int32_t pid);
// The path of the executable, also after the file was removed or replaced.
Result<std::string> readExecutable(int32_t pid);
// The kernel's short name, for a process whose executable is hidden.
Result<std::string> readShortName(int32_t pid);
Result<Cwd> readCwd(int32_t pid);
// An id (below 2^53) of the pipe or socket on standard input; 0 for anything else.
Result<uint64_t> readInputChannel(int32_t pid);
Result<std::vector<Stream>> readStreams(int32_t pid);
Result<IoCounters> readIoCounters(int32_t pid);
Result<SignalDispositions> readSignalDispositions(int32_t pid);
// Whether `process`, a child of init or of a service manager, was started by that parent and so is not an orphan.
Result<bool> isServiceJob(const Process& process);
// The cgroup v2 path of `pid`; empty if there is none.
Result<std::string> readControlGroup(int32_t pid);

// NUL-separated strings. Both can block indefinitely: call them through core/memory_reads.h.
// An empty result means that the data is empty, never that an exec is in progress.
Result<std::string> readEnvironment(int32_t pid);
Result<std::string> readArguments(int32_t pid);
// `isThreadWaiting` is true if `thread` is blocked in the kernel, and false if it is runnable.
uint64_t getCurrentThreadId();
bool isThreadWaiting(uint64_t thread);

// Serves one batch of processes, so that system-wide socket tables are read once.
class SocketReader {
 public:
  virtual ~SocketReader() = default;
  virtual Result<std::vector<Socket>> read(int32_t pid) = 0;
};
std::unique_ptr<SocketReader> openSocketReader();

struct ConnectionTable {
  struct Connection {
    uint64_t listenerId = 0;
    uint64_t id = 0;  // of the server's end
  };
  std::vector<uint64_t> listenerIds;    // of every listener in our network namespace
  std::vector<Connection> connections;  // with the TCP connections in TIME_WAIT
};
// The connections to the listeners in `listenerIds`, without reading any process. Fails where no such table exists.
Result<ConnectionTable> readConnections(const std::vector<uint64_t>& listenerIds);

// Reads the process table incrementally, and reports which processes started and exited. Not thread-safe.
class TableCursor {
 public:
  struct ProcessStart {
    Process process;
    Identity parent;  // the original parent if the kernel records it, else the current one; pid 0 if unknown
  };
  struct Changes {
    std::vector<ProcessStart> started;  // may include a process that an earlier read missed; never a `Dead` one
    std::vector<Identity> exited;
    bool isQuiescent = true;  // no fork can have been missed during this read
  };

  virtual ~TableCursor() = default;
  // The changes since the last successful call, or since the cursor was opened.
  // `reconcile` also rescans one batch of the whole table, to detect exits and missed processes.
  virtual Result<Changes> readChanges(bool reconcile) = 0;
  // True if `readChanges(true)` would find nothing and can be skipped. Fast enough for the JavaScript thread.
  virtual bool skipIfCurrent() { return false; }
  // The processes that started at or after `start`, as of the last `readChanges`. Some may have exited since.
  virtual Result<std::vector<Identity>> listStartedSince(uint64_t start) = 0;
};
// Existing processes are read lazily, when `listStartedSince` needs them.
Result<std::unique_ptr<TableCursor>> openTableCursor();

// Acquires a handle to `target`, verifies its identity and calls `confirm`. Returns true if `signal` was sent, and
// false if `confirm` returned false. `NotFound` includes a reused pid and a `Dead` process. Refuses pids below 2.
Result<bool> sendSignal(Identity target, Signal signal, const std::function<bool(const Process&)>& confirm);

// Exit events. One thread at a time may call `add`, `remove` and `interrupt`, while another is in `wait`.
class ExitQueue {
 public:
  virtual ~ExitQueue() = default;
  // False if the kernel cannot watch `pid`, so the caller must poll. The caller verifies the identity afterwards.
  virtual bool add(int32_t pid, uint64_t token) = 0;
  virtual void remove(uint64_t token) = 0;
  // The tokens of the processes that exited; empty after `interrupt` or `timeoutMs` (negative: no timeout).
  virtual std::vector<uint64_t> wait(int timeoutMs) = 0;
  virtual void interrupt() = 0;
};
Result<std::unique_ptr<ExitQueue>> openExitQueue();

// Makes this process the parent of its orphaned descendants. False if the system does not support that.
bool becomeSubreaper();
// Node sets close-on-exec on the descriptors that it inherited. Clearing it lets a child inherit them too.
void clearInheritedCloseOnExec();
Result<Peer> readPeer(int socket);

}  // namespace platform
}  // namespace gleaner
