#include "core/orphan_scan.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "core/signals.h"
#include "core/threads.h"
#include "parse/nul_strings.h"

namespace gleaner {
namespace {

constexpr std::chrono::milliseconds kTimeout{400};

template <typename T>
bool contains(const std::vector<T>& items, const T& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

struct OrphanScan {
  std::shared_ptr<platform::TableCursor> cursor;
  OrphanFilter filter;
  OrphanScanResult result;
  std::vector<int32_t> foundPids;
  bool isFinished = false;
  std::mutex mutex;
  std::condition_variable finished;

  // In a fork loop the parent exits right after the fork, but `process` may not have been reparented yet.
  bool isParentExiting(const Process& process) const {
    if (contains(foundPids, process.ppid)) return true;
    const auto parent = platform::readProcess(process.ppid);
    return parent ? parent->state == State::Exiting || parent->state == State::Dead : parent.isNotFound();
  }

  // The pid that will be the parent of `process` once its exiting ancestors have exited; 0 if unknown.
  static int32_t findNewParent(const Process& process) {
    constexpr int kMaxDepth = 64;
    int32_t ancestorPid = process.ppid;
    for (int depth = 0; depth < kMaxDepth && ancestorPid > 1; depth++) {
      const auto parent = platform::readProcess(ancestorPid);
      if (parent && parent->state != State::Exiting && parent->state != State::Dead) break;
      // If `parent` has been reaped, `process` was reparented: read its `ppid` again.
      const auto descendant = parent ? parent : platform::readProcess(process.pid);
      if (!descendant || descendant->start > process.start) return 0;
      ancestorPid = descendant->ppid;
    }
    return ancestorPid;
  }

  bool hasCwdWithin(const Process& process, const std::string& directory) const {
    const auto cwd = platform::readCwd(process.pid);
    return cwd && isWithin(cwd->path, directory);
  }

  bool hasMarker(const Process& process) const {
    const auto environment = platform::readEnvironment(process.pid);
    if (!environment) return false;
    const auto ids = filter.matcher->matchEnvironment(*environment).ids;
    return std::find_first_of(ids.begin(), ids.end(), filter.ids.begin(), filter.ids.end()) != ids.end();
  }

  bool isInControlGroup(const Process& process) const {
    if (filter.controlGroup.empty()) return false;
    const auto group = platform::readControlGroup(process.pid);
    return group && *group == filter.controlGroup;
  }

  bool matches(const Process& process) const {
    if (process.uid != geteuid() || process.start < filter.minStart || process.state == State::Exiting) return false;
    const bool isOrphan = contains(filter.subreapers, process.ppid) || isParentExiting(process);
    if (!isOrphan && !contains(filter.ancestors, process.ppid)) return false;
    if (!filter.testRoot.empty() && !hasCwdWithin(process, filter.testRoot)) return false;
    return (filter.subreaperPid && findNewParent(process) == filter.subreaperPid) ||
           contains(foundPids, process.ppid) || isInControlGroup(process) ||
           (isOrphan && !process.terminal && !filter.directory.empty() && hasCwdWithin(process, filter.directory)) ||
           hasMarker(process);
  }

  void run() {
    // Requires two quiescent reads in a row: the second covers forks made while `started` of the first was matched.
    for (bool wasQuiescent = false;;) {
      const auto changes = cursor->readChanges(false);
      if (!changes) return finish(false);
      if (wasQuiescent && changes->isQuiescent && changes->started.empty()) return finish(true);
      wasQuiescent = changes->isQuiescent;
      for (const auto& [process, parent] : changes->started) {
        if (!matches(process)) continue;
        std::lock_guard lock(mutex);
        if (isFinished) return;
        if (filter.suspend) signalTarget(Target{process}, Signal::Stop);
        result.found.push_back(process);
        foundPids.push_back(process.pid);
      }
      // Without `suspend` a fork loop never becomes quiescent, and the caller needs only one match.
      if (!filter.suspend && !foundPids.empty()) return finish(false);
      if (std::lock_guard lock(mutex); isFinished) return;
    }
  }

  void finish(bool isQuiescent) {
    std::lock_guard lock(mutex);
    result.isQuiescent = isQuiescent;
    isFinished = true;
    finished.notify_one();
  }
};

}  // namespace

OrphanScanResult scanNewOrphans(std::shared_ptr<platform::TableCursor> cursor, OrphanFilter filter) {
  const auto state = std::make_shared<OrphanScan>();
  state->cursor = std::move(cursor);
  state->filter = std::move(filter);
  // On a separate thread, because `hasMarker` can block beyond `kTimeout`.
  if (!runDetached([state] { state->run(); })) return {};
  std::unique_lock lock(state->mutex);
  state->finished.wait_for(lock, kTimeout, [&] { return state->isFinished; });
  state->isFinished = true;
  return state->result;
}

}  // namespace gleaner
