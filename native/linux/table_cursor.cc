// Linux allocates pids cyclically and exposes the last one, so only the new range of /proc has to be listed.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <optional>

#include "core/threads.h"
#include "linux/procfs.h"

namespace gleaner {
namespace {

using Clock = std::chrono::steady_clock;
using procfs::Descriptor;
using Failure = std::optional<ReadError>;

constexpr const char* kLastPidPath = "/proc/sys/kernel/ns_last_pid";
constexpr off_t kOffsetOfPid = 258;  // directory offset of pid 0; undocumented, so `canScanIncrementally` checks it
constexpr int32_t kMaxPid = INT32_MAX - 1;
// A pid is allocated shortly before /proc lists it, so each range is rescanned for this long.
constexpr std::chrono::milliseconds kListingDelay{50};
// Fixed, so that a tick has constant cost. Reconciling 10,000 processes takes 10 minutes of 1 s ticks.
constexpr size_t kReconcileBatchSize = 16;
// An idle system defers the batches of up to this many ticks, because waking a thread costs more than one batch.
constexpr size_t kMaxSkips = 9;

Result<uint64_t> readNumber(const Descriptor& file, const char* prefix = "") {
  const auto text = procfs::readAtomically(file);
  if (!text) return ReadError{ReadError::Failed, text.error().code};
  const size_t offset = text->find(prefix);
  if (offset == text->npos) return ReadError{ReadError::Failed, "EBADMSG"};
  return static_cast<uint64_t>(strtoull(text->c_str() + offset + std::string_view(prefix).size(), nullptr, 10));
}

class LinuxTableCursor final : public platform::TableCursor {
 public:
  Failure open() {
    openTime_ = platform::getKernelTime();
    if (!(procDirectory_ = procfs::openFile("/proc", O_DIRECTORY))) return procfs::getLastSystemError();
    if (!procfs::canScanIncrementally()) return std::nullopt;
    if (!(lastPidFile_ = procfs::openFile(kLastPidPath))) return procfs::getLastSystemError();
    const auto lastPid = readNumber(lastPidFile_);
    if (!lastPid) return lastPid.error();
    lastPid_ = scanFrom_ = nextScanFrom_ = static_cast<int32_t>(*lastPid);
    forkCount_ = countForks();
    return std::nullopt;
  }

  Result<Changes> readChanges(bool reconcile) override {
    parentStarts_.clear();
    if (const Failure failure = lastPidFile_ ? scanNewPids(reconcile) : scanAllPids()) return *failure;
    if (reconcile && lastPidFile_) {
      // Adds `growth`, so that stale `entries_` never outnumber live ones.
      const size_t growth = changes_.started.size() - std::min(changes_.started.size(), changes_.exited.size());
      const size_t batchSize = kReconcileBatchSize * (1 + std::exchange(skipCount_, 0)) + growth;
      if (const Failure failure = scanRange(lastReconciledPid_, kMaxPid, batchSize, &lastReconciledPid_))
        return *failure;
    }
    return std::exchange(changes_, {});
  }

  bool skipIfCurrent() override {
    const bool isPending = scanFrom_ != lastPid_ || !changes_.started.empty() || !changes_.exited.empty();
    if (!lastPidFile_ || isPending || skipCount_ == kMaxSkips) return false;
    const auto lastPid = readNumber(lastPidFile_);
    if (!lastPid || static_cast<int32_t>(*lastPid) != lastPid_) return false;
    skipCount_++;
    return true;
  }

  Result<std::vector<Identity>> listStartedSince(uint64_t start) override {
    if (start <= openTime_ && !hasFullScan_) {
      // New processes that this scan finds stay in `changes_` for the next `readChanges`.
      if (const Failure failure = scanRange(0, kMaxPid)) return *failure;
      hasFullScan_ = true;
    }
    std::vector<Identity> identities;
    for (const auto& [pid, entry] : entries_) {
      if (entry.isAlive && entry.start >= start) identities.push_back({pid, entry.start});
    }
    return identities;
  }

 private:
  struct Entry {
    uint64_t start;
    uint32_t inode;  // of /proc/<pid>: it changes when the pid is reused, which a listing alone reveals
    bool isAlive;
  };

  // An upper bound, because it includes threads and other pid namespaces. 0 if it cannot be read.
  static uint64_t countForks() {
    const auto forkCount = readNumber(procfs::openFile("/proc/stat"), "\nprocesses ");
    return forkCount ? *forkCount : 0;
  }

  bool mayHavePidWrapped(uint64_t forkCount) {
    if (!forkCount || !forkCount_) return true;
    if (forkCount - forkCount_ < 64) return false;
    const auto pidLimit = readNumber(procfs::openFile("/proc/sys/kernel/pid_max"));
    constexpr uint64_t kReservedPidCount = 300;
    // Doubled as a margin, because threads occupy pids that are not in `entries_`.
    return !pidLimit || (forkCount - forkCount_) * 2 + entries_.size() + kReservedPidCount >= *pidLimit;
  }

  Failure scanAllPids() {
    const Failure failure = scanRange(0, kMaxPid);
    hasFullScan_ |= !failure;
    changes_.isQuiescent = changes_.started.empty();
    return failure;
  }

  Failure scanNewPids(bool reconcile) {
    const auto lastPidResult = readNumber(lastPidFile_);
    if (!lastPidResult) return lastPidResult.error();
    const auto lastPid = static_cast<int32_t>(*lastPidResult);
    const bool shouldCheckWrap = reconcile && lastPid != lastPid_;
    const uint64_t forkCount = shouldCheckWrap ? countForks() : forkCount_;
    // Counts each interval separately: `lastPid` can pass `scanFrom_` again without a full cycle since the last call.
    const int wrapCount = (lastPid_ < scanFrom_) + (lastPid < lastPid_);

    Failure failure;
    if ((shouldCheckWrap && mayHavePidWrapped(forkCount)) || wrapCount > 1 ||
        (wrapCount == 1 && lastPid >= scanFrom_)) {
      failure = scanAllPids();
    } else if (wrapCount == 1) {
      if (!(failure = scanRange(scanFrom_, kMaxPid))) failure = scanRange(0, lastPid);
    } else if (lastPid != scanFrom_) {
      failure = scanRange(scanFrom_, lastPid);
    }
    if (failure) return failure;

    lastPid_ = lastPid;
    forkCount_ = forkCount;
    if (const auto now = Clock::now(); !reconcile || now - nextScanFromTime_ >= kListingDelay) {
      scanFrom_ = std::exchange(nextScanFrom_, lastPid);
      nextScanFromTime_ = now;
    }
    const auto recheck = reconcile ? lastPidResult : readNumber(lastPidFile_);
    changes_.isQuiescent = recheck && *recheck == *lastPidResult;
    return std::nullopt;
  }

  // Updates `entries_` for the pids in (`from`, `to`], at most `limit` of them. Sets `resumePid` to the next `from`.
  Failure scanRange(int32_t from, int32_t to, size_t limit = SIZE_MAX, int32_t* resumePid = nullptr) {
    if (lseek(*procDirectory_, from ? from + 1 + kOffsetOfPid : 0, SEEK_SET) < 0) return procfs::getLastSystemError();
    std::vector<std::pair<int32_t, uint32_t>> listed;
    const size_t expectedCount = from ? std::min<size_t>(limit, to - from) : std::min<size_t>(limit, to) + 64;
    const auto listing = procfs::listNumericEntries(procDirectory_, expectedCount, [&](int32_t pid, uint64_t inode) {
      if (pid <= to) listed.emplace_back(pid, static_cast<uint32_t>(inode));
      return pid < to && listed.size() < limit;
    });
    if (!listing) return ReadError{ReadError::Failed, listing.error().code};
    if (listed.size() == limit) to = listed.back().first;

    std::vector<std::pair<int32_t, uint32_t>> unread;
    auto entry = entries_.upper_bound(from);
    for (const auto& [pid, inode] : listed) {
      while (entry != entries_.end() && entry->first < pid) entry = removeEntry(entry);
      const bool isKnown = entry != entries_.end() && entry->first == pid;
      if (!isKnown || entry->second.inode != inode || inode <= 1) unread.emplace_back(pid, inode);
      if (isKnown) ++entry;
    }
    while (entry != entries_.end() && entry->first <= to) entry = removeEntry(entry);

    std::vector<Result<Process>> results(unread.size(), kNotFound);
    parallelFor(unread.size(), [&](size_t index) { results[index] = platform::readProcess(unread[index].first); });
    for (size_t index = 0; index < unread.size(); index++) {
      const auto& process = results[index];
      if (!process && process.error().kind == ReadError::Failed) return process.error();
      updateEntry(unread[index].first, unread[index].second, process);
    }
    if (resumePid) *resumePid = to == kMaxPid ? 0 : to;
    return std::nullopt;
  }

  std::map<int32_t, Entry>::iterator removeEntry(std::map<int32_t, Entry>::iterator entry) {
    if (entry->second.isAlive) changes_.exited.push_back({entry->first, entry->second.start});
    return entries_.erase(entry);
  }

  void updateEntry(int32_t pid, uint32_t inode, const Result<Process>& process) {
    const bool isAlive = process && process->state != State::Dead;
    if (const auto entry = entries_.find(pid); entry != entries_.end()) {
      if (isAlive && entry->second.start == process->start) {
        entry->second.inode = inode;
        return;
      }
      removeEntry(entry);
    }
    if (process.isNotFound()) return;
    entries_[pid] = {process ? process->start : 0, inode, isAlive};
    if (!isAlive || process->start < openTime_) return;
    parentStarts_[pid] = process->start;
    changes_.started.push_back({*process, findParent(*process)});
  }

  // Reads the parent again, because its entry in `entries_` may predate a reuse of the pid.
  Identity findParent(const Process& child) {
    auto parent = parentStarts_.find(child.ppid);
    if (parent == parentStarts_.end()) {
      const auto process = platform::readProcess(child.ppid);
      const auto entry = entries_.find(child.ppid);
      if (!process && entry == entries_.end()) return {};
      parent = parentStarts_.emplace(child.ppid, process ? process->start : entry->second.start).first;
    }
    return parent->second <= child.start ? Identity{parent->first, parent->second} : Identity{};
  }

  Descriptor procDirectory_;
  Descriptor lastPidFile_;  // closed if incremental scans are unsupported
  std::map<int32_t, Entry> entries_;
  std::map<int32_t, uint64_t> parentStarts_;  // start times by pid, cached for one `readChanges`
  Changes changes_;                           // accumulates until `readChanges` succeeds
  uint64_t openTime_ = 0;
  bool hasFullScan_ = false;
  uint64_t forkCount_ = 0;
  int32_t lastPid_ = 0;
  int32_t scanFrom_ = 0;
  int32_t nextScanFrom_ = 0;
  Clock::time_point nextScanFromTime_;
  int32_t lastReconciledPid_ = 0;
  size_t skipCount_ = 0;
};

}  // namespace

bool procfs::canScanIncrementally() {
  const Descriptor procDirectory = openFile("/proc", O_DIRECTORY);
  const auto findFirstPidFrom = [&](int32_t pid) {
    int32_t first = 0;
    if (lseek(*procDirectory, pid + kOffsetOfPid, SEEK_SET) < 0) return -1;
    const auto listed =
        listNumericEntries(procDirectory, 1, [&](int32_t number, uint64_t) { return (first = number) < 0; });
    return listed ? first : -1;
  };
  const int32_t self = getpid();
  if (!procDirectory || findFirstPidFrom(self) != self) return false;
  const int32_t next = findFirstPidFrom(self + 1);
  const auto lastPid = readNumber(openFile(kLastPidPath));
  return (next == 0 || next > self) && lastPid && *lastPid > 0;
}

Result<std::unique_ptr<platform::TableCursor>> platform::openTableCursor() {
  auto tableCursor = std::make_unique<LinuxTableCursor>();
  if (const Failure failure = tableCursor->open()) return *failure;
  return std::unique_ptr<TableCursor>(std::move(tableCursor));
}

}  // namespace gleaner
