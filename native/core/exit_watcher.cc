#include "core/exit_watcher.h"

#include <algorithm>

#include "core/table.h"
#include "core/threads.h"

namespace gleaner {

Result<std::shared_ptr<ExitWatcher>> ExitWatcher::open(Listener listener) {
  auto queue = platform::openExitQueue();
  if (!queue) return queue.error();
  auto watcher = std::make_shared<ExitWatcher>();
  watcher->queue_ = std::move(*queue);
  if (!runDetached([watcher, listener] { watcher->run(listener); })) return ReadError{ReadError::Failed, "EAGAIN"};
  return watcher;
}

bool ExitWatcher::add(Identity identity, uint64_t token) {
  std::lock_guard lock(mutex_);
  const bool isWatched = queue_->add(identity.pid, token);
  const auto running = isRunning(identity);
  // The watch may be on a reused pid, unless `identity` was still running after the watch was added.
  const bool isVerified = isWatched && running && *running;
  if (isWatched && !isVerified) queue_->remove(token);
  if (running && !*running) return false;
  watches_[token] = {identity, !isVerified};
  if (!isVerified) queue_->interrupt();
  return true;
}

void ExitWatcher::remove(uint64_t token) {
  std::lock_guard lock(mutex_);
  if (watches_.erase(token)) queue_->remove(token);
}

void ExitWatcher::close() {
  std::lock_guard lock(mutex_);
  closed_ = true;
  queue_->interrupt();
}

void ExitWatcher::run(const Listener& listener) {
  constexpr int kPollIntervalMs = 100;
  for (bool isPolling = false;;) {
    const std::vector<uint64_t> events = queue_->wait(isPolling ? kPollIntervalMs : -1);
    std::vector<uint64_t> exited;
    std::unique_lock lock(mutex_);
    if (closed_) return;
    isPolling = false;
    for (auto entry = watches_.begin(); entry != watches_.end();) {
      const auto& [token, watch] = *entry;
      bool hasExited = std::find(events.begin(), events.end(), token) != events.end();
      if (watch.isPolled) {
        const auto running = isRunning(watch.identity);
        hasExited = running && !*running;
        isPolling |= !hasExited;
      }
      if (!hasExited) {
        ++entry;
        continue;
      }
      exited.push_back(token);
      queue_->remove(token);
      entry = watches_.erase(entry);
    }
    lock.unlock();
    if (!exited.empty()) listener(std::move(exited));
  }
}

}  // namespace gleaner
