#include "core/memory_reads.h"

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <set>
#include <tuple>

#include "core/threads.h"
#include "parse/nul_strings.h"

namespace gleaner {
namespace {

constexpr std::chrono::milliseconds kCheckInterval{20};
// Only checks that find the reader blocked in the kernel count, so that CPU starvation causes no timeout.
constexpr int kMaxStalledChecks = 50;
constexpr ReadError kTimedOut{ReadError::TimedOut, "ETIMEDOUT"};

using Key = std::tuple<MemoryRegion, int32_t, uint64_t>;

struct BlockedReads {
  std::mutex mutex;
  std::set<Key> keys;
};
BlockedReads& blockedReads = *new BlockedReads;

struct Reader {
  uint64_t thread;
  size_t index = 0;
  int stalledChecks = -1;  // -1 if the reader has made progress since the last check
  bool isAbandoned = false;
};

struct Batch {
  MemoryRegion region;
  std::vector<Identity> processes;
  std::shared_ptr<const Matcher> matcher;
  std::vector<Result<MatchResult>> results;
  std::list<Reader> readers;
  size_t nextIndex = 0;
  size_t completedCount = 0;
  std::mutex mutex;
  std::condition_variable finished;

  Key getKey(size_t index) const { return {region, processes[index].pid, processes[index].start}; }

  Result<MatchResult> readAndMatch(size_t index) const {
    if (std::lock_guard lock(blockedReads.mutex); blockedReads.keys.count(getKey(index))) return kTimedOut;
    const bool isEnvironment = region == MemoryRegion::Environment;
    const auto bytes = (isEnvironment ? platform::readEnvironment : platform::readArguments)(processes[index].pid);
    if (!bytes) return bytes.error();
    if (!isEnvironment) return matcher->matchArguments(*bytes);
    MatchResult match = matcher->matchEnvironment(*bytes);
    // If a process title has overwritten the environment, a missing key may have been set.
    if (match.ids.empty() && match.digests.empty() && isOverwritten(*bytes))
      return ReadError{ReadError::Hidden, "EILSEQ"};
    return match;
  }

  void runReader() {
    std::unique_lock lock(mutex);
    const auto reader = readers.insert(readers.end(), Reader{platform::getCurrentThreadId()});
    while (nextIndex < processes.size()) {
      const size_t index = reader->index = nextIndex++;
      reader->stalledChecks = -1;
      lock.unlock();
      Result<MatchResult> result = readAndMatch(index);
      lock.lock();
      if (reader->isAbandoned) {
        std::lock_guard blockedReadsLock(blockedReads.mutex);
        blockedReads.keys.erase(getKey(index));
        break;
      }
      results[index] = std::move(result);
      if (++completedCount == processes.size()) finished.notify_one();
    }
    readers.erase(reader);
  }

  // Abandons the reads that reach `kMaxStalledChecks`. Returns whether all readers are stalled. Requires `mutex`.
  bool checkReaders() {
    bool allStalled = !readers.empty();
    for (Reader& reader : readers) {
      if (reader.isAbandoned) continue;
      if (reader.stalledChecks < 0 || platform::isThreadWaiting(reader.thread)) reader.stalledChecks++;
      allStalled &= reader.stalledChecks > 0;
      if (reader.stalledChecks < kMaxStalledChecks) continue;
      reader.isAbandoned = true;
      results[reader.index] = kTimedOut;
      completedCount++;
      std::lock_guard lock(blockedReads.mutex);
      blockedReads.keys.insert(getKey(reader.index));
    }
    return allStalled;
  }
};

}  // namespace

std::vector<Result<MatchResult>> matchMemory(MemoryRegion region, const std::vector<Identity>& processes,
                                             std::shared_ptr<const Matcher> matcher) {
  const auto batch = std::make_shared<Batch>();
  batch->region = region;
  batch->processes = processes;
  batch->matcher = std::move(matcher);
  batch->results.assign(processes.size(), ReadError{ReadError::Failed, "EAGAIN"});
  const auto addReader = [&] {
    if (batch->nextIndex == processes.size() || runDetached([batch] { batch->runReader(); })) return;
    batch->completedCount += processes.size() - batch->nextIndex;
    batch->nextIndex = processes.size();
  };

  addReader();
  std::unique_lock lock(batch->mutex);
  while (!batch->finished.wait_for(lock, kCheckInterval, [&] { return batch->completedCount == processes.size(); })) {
    if (batch->checkReaders()) addReader();
  }
  return std::move(batch->results);
}

}  // namespace gleaner
