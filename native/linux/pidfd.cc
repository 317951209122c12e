// Signals and exit events.
#include "linux/pidfd.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <map>

namespace gleaner::platform {
namespace {

using procfs::Descriptor;

int toSignalNumber(Signal signal) {
  switch (signal) {
    case Signal::Term:
      return SIGTERM;
    case Signal::Kill:
      return SIGKILL;
    case Signal::Stop:
      return SIGSTOP;
    case Signal::Continue:
      return SIGCONT;
  }
  return 0;
}

// Before Linux 5.3, or under a seccomp filter that does not know the call.
bool isPidfdUnsupported() { return errno == ENOSYS || errno == EPERM; }

class PidfdQueue final : public ExitQueue {
 public:
  bool open() { return epoll_ && wakeUp_ && watch(wakeUp_, kWakeUp); }

  bool add(int32_t pid, uint64_t token) override {
    Descriptor pidfd = openPidfd(pid);
    // Leaves half of RLIMIT_NOFILE for /proc reads and for an embedding program.
    rlimit limit;
    if (!pidfd || (getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(*pidfd) > limit.rlim_cur / 2))
      return false;
    if (!watch(pidfd, token)) return false;
    pidfds_[token] = std::move(pidfd);
    return true;
  }

  void remove(uint64_t token) override {
    const auto pidfd = pidfds_.find(token);
    if (pidfd == pidfds_.end()) return;
    // Closing is not enough while a child between fork and exec holds a copy.
    epoll_ctl(*epoll_, EPOLL_CTL_DEL, *pidfd->second, nullptr);
    pidfds_.erase(pidfd);
  }

  std::vector<uint64_t> wait(int timeoutMs) override {
    epoll_event events[64];
    const int count = epoll_wait(*epoll_, events, std::size(events), timeoutMs);
    std::vector<uint64_t> tokens;
    for (int index = 0; index < count; index++) {
      const uint64_t token = events[index].data.u64;
      eventfd_t wakeUps;
      if (token == kWakeUp) {
        eventfd_read(*wakeUp_, &wakeUps);
      } else {
        tokens.push_back(token);
      }
    }
    return tokens;
  }

  void interrupt() override { eventfd_write(*wakeUp_, 1); }

 private:
  static constexpr uint64_t kWakeUp = UINT64_MAX;

  bool watch(const Descriptor& descriptor, uint64_t token) {
    epoll_event event{};
    event.events = EPOLLIN;
    event.data.u64 = token;
    return epoll_ctl(*epoll_, EPOLL_CTL_ADD, *descriptor, &event) == 0;
  }

  Descriptor epoll_{epoll_create1(EPOLL_CLOEXEC)};
  Descriptor wakeUp_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::map<uint64_t, Descriptor> pidfds_;
};

}  // namespace

Result<bool> sendSignal(Identity target, Signal signal, const std::function<bool(const Process&)>& confirm) {
  if (target.pid < 2) return ReadError{ReadError::Hidden, "EPERM"};
  const Descriptor pidfd = openPidfd(target.pid);
  // EINVAL: `target.pid` is now a thread id, or its process has been reaped.
  if (!pidfd && !isPidfdUnsupported()) return errno == EINVAL ? kNotFound : procfs::getLastProcessError();

  const auto process = readProcess(target.pid);
  if (!process) return process.error();
  if (process->start != target.start || process->state == State::Dead) return kNotFound;
  if (!confirm(*process)) return false;

  if (pidfd && syscall(kPidfdSendSignal, *pidfd, toSignalNumber(signal), nullptr, 0) == 0) return true;
  if ((!pidfd || isPidfdUnsupported()) && kill(target.pid, toSignalNumber(signal)) == 0) return true;
  return procfs::getLastProcessError();
}

Result<std::unique_ptr<ExitQueue>> openExitQueue() {
  auto queue = std::make_unique<PidfdQueue>();
  if (!queue->open()) return procfs::getLastSystemError();
  return std::unique_ptr<ExitQueue>(std::move(queue));
}

}  // namespace gleaner::platform
