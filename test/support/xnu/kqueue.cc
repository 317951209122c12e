#include <sys/event.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "kernel.h"

namespace {

using namespace xnu;

struct Queue {
  std::unique_ptr<host::ExitQueue> exits;
  bool hasUserEvent = false;
  std::vector<uint64_t> undelivered;
};

std::mutex& mutex = *new std::mutex;
auto& queues = *new std::map<int, std::shared_ptr<Queue>>;
int lastQueue = 0;

std::shared_ptr<Queue> findQueue(int descriptor) {
  const std::lock_guard lock(mutex);
  return queues.count(descriptor) ? queues[descriptor] : nullptr;
}

int applyChange(Queue& queue, const struct kevent& change) {
  if (change.filter == EVFILT_USER) {
    if (change.flags & EV_ADD) queue.hasUserEvent = true;
    if (!queue.hasUserEvent) return failWithErrno(ENOENT);
    if (change.fflags & NOTE_TRIGGER) queue.exits->interrupt();
    return 0;
  }
  if (change.filter != EVFILT_PROC) return failWithErrno(EINVAL);
  if (change.flags & EV_DELETE) {
    queue.exits->remove(change.ident);
    return 0;
  }
  const auto task = findTask(change.ident);
  if (!task || task->isZombie()) return failWithErrno(ESRCH);
  if (change.fflags & (NOTE_TRACK | NOTE_TRACKERR | NOTE_CHILD)) return failWithErrno(ENOTSUP);
  if ((change.fflags & NOTE_EXITSTATUS) && task->belongsToOtherUser()) return failWithErrno(EACCES);
  // A second watch on a pid replaces the first.
  queue.exits->remove(change.ident);
  return queue.exits->add(change.ident, change.ident) ? 0 : failWithErrno(ESRCH);
}

}  // namespace

int kqueue() {
  if (injectFailure("kqueue")) return -1;
  auto exits = host::openExitQueue();
  if (!exits) return failWithErrno(EMFILE);
  const std::lock_guard lock(mutex);
  queues[++lastQueue] = std::make_shared<Queue>(Queue{std::move(*exits), false, {}});
  return lastQueue;
}

int close(int descriptor) {
  const std::lock_guard lock(mutex);
  return queues.erase(descriptor) ? 0 : failWithErrno(EBADF);
}

int kevent(int descriptor, const struct kevent* changes, int changeCount, struct kevent* events, int capacity,
           const timespec* timeout) {
  const auto queue = findQueue(descriptor);
  if (!queue) return failWithErrno(EBADF);
  for (int index = 0; index < changeCount; index++) {
    if (injectFailure("kevent") || applyChange(*queue, changes[index]) != 0) return -1;
  }
  if (capacity == 0) return 0;

  auto& pids = queue->undelivered;
  if (pids.empty()) pids = queue->exits->wait(timeout ? timeout->tv_sec * 1000 + timeout->tv_nsec / 1'000'000 : -1);
  if (pids.empty() && !timeout) {
    events[0] = {0, EVFILT_USER, EV_CLEAR, 0, 0, nullptr};
    return 1;
  }
  int count = 0;
  for (; count < capacity && !pids.empty(); pids.pop_back()) {
    queue->exits->remove(pids.back());
    events[count++] = {pids.back(), EVFILT_PROC, EV_ONESHOT | EV_EOF, NOTE_EXIT, 0, nullptr};
  }
  return count;
}
