#include <sys/event.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <set>

#include "darwin/kernel.h"

namespace gleaner::platform {

using namespace darwin;

namespace {

bool submitChange(int queue, uintptr_t identifier, int16_t filter, uint16_t flags, uint32_t filterFlags) {
  const struct kevent request { identifier, filter, flags, filterFlags, 0, nullptr };
  return kevent(queue, &request, 1, nullptr, 0, nullptr) == 0;
}

// A kqueue holds one watch for a pid, however many tokens wait for it.
class KqueueExitQueue final : public ExitQueue {
 public:
  explicit KqueueExitQueue(int queue) : queue_(queue) {}
  ~KqueueExitQueue() override { close(queue_); }

  bool add(int32_t pid, uint64_t token) override {
    const auto row = readRow(pid);
    if (!row) return false;
    const uint64_t start = toIdentity(*row).start;
    const std::lock_guard lock(mutex_);
    // The exit event of an earlier process with this `pid` is pending, and would be attributed to `token`.
    if (const auto existing = watches_.find(pid); existing != watches_.end() && existing->second.start != start) {
      return false;
    }
    if (!submitChange(queue_, pid, EVFILT_PROC, EV_ADD | EV_ONESHOT, NOTE_EXIT)) return false;
    watches_[pid].start = start;
    watches_[pid].tokens.insert(token);
    pids_[token] = pid;
    return true;
  }

  void remove(uint64_t token) override {
    const std::lock_guard lock(mutex_);
    const auto added = pids_.extract(token);
    if (!added) return;
    const int32_t pid = added.mapped();
    watches_[pid].tokens.erase(token);
    if (!watches_[pid].tokens.empty()) return;
    watches_.erase(pid);
    submitChange(queue_, pid, EVFILT_PROC, EV_DELETE, 0);
  }

  std::vector<uint64_t> wait(int timeoutMs) override {
    const timespec timeout{timeoutMs / 1000, timeoutMs % 1000 * 1'000'000L};
    struct kevent events[64];
    const int count = kevent(queue_, nullptr, 0, events, std::size(events), timeoutMs < 0 ? nullptr : &timeout);

    std::vector<uint64_t> exited;
    const std::lock_guard lock(mutex_);
    for (int index = 0; index < count; index++) {
      if (events[index].filter != EVFILT_PROC) continue;
      const auto watch = watches_.extract(static_cast<int32_t>(events[index].ident));
      if (!watch) continue;
      for (const uint64_t token : watch.mapped().tokens) {
        pids_.erase(token);
        exited.push_back(token);
      }
    }
    return exited;
  }

  void interrupt() override { submitChange(queue_, 0, EVFILT_USER, 0, NOTE_TRIGGER); }

 private:
  struct Watch {
    uint64_t start = 0;
    std::set<uint64_t> tokens;
  };
  const int queue_;
  std::mutex mutex_;
  std::map<int32_t, Watch> watches_;
  std::map<uint64_t, int32_t> pids_;
};

}  // namespace

Result<std::unique_ptr<ExitQueue>> openExitQueue() {
  const int descriptor = kqueue();
  if (descriptor < 0) return toSystemError(errno);
  std::unique_ptr<ExitQueue> queue = std::make_unique<KqueueExitQueue>(descriptor);
  if (!submitChange(descriptor, 0, EVFILT_USER, EV_ADD | EV_CLEAR, 0)) return toSystemError(errno);
  return queue;
}

}  // namespace gleaner::platform
