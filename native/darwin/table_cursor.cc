// One sysctl returns the whole table, so the cursor diffs it against the previous one and inspects only new rows.
#include <algorithm>
#include <unordered_map>

#include "darwin/parent_cache.h"
#include "parse/nul_strings.h"

namespace gleaner::platform {

using namespace darwin;

namespace {

// Changes with nearly every exec, after which `UniqueIds::version` must be read again.
uint64_t getImageFingerprint(const kinfo_proc& row) {
  return computeDigest(row.kp_proc.p_comm) ^ (row.kp_proc.p_flag & P_EXEC);
}

class DarwinTableCursor final : public TableCursor {
 public:
  Result<Changes> readChanges(bool) override {
    const auto rows = readRows();
    if (!rows) return rows.error();
    generation_++;

    Changes changes;
    for (const kinfo_proc& row : *rows) updateEntry(row, changes);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const bool isMissing = entry->second.generation != generation_;
      if (isMissing) markExited(entry->second, changes);
      entry = isMissing ? entries_.erase(entry) : std::next(entry);
    }
    for (ProcessStart& event : changes.started) event.parent = findParent(event.process);
    std::sort(changes.started.begin(), changes.started.end(), [](const ProcessStart& left, const ProcessStart& right) {
      return std::pair(left.process.start, left.process.pid) < std::pair(right.process.start, right.process.pid);
    });
    changes.isQuiescent = containsEveryPid();
    return changes;
  }

  Result<std::vector<Identity>> listStartedSince(uint64_t start) override {
    std::vector<Identity> identities;
    for (const auto& [pid, entry] : entries_) {
      if (entry.isAlive && entry.identity.start >= start) identities.push_back(entry.identity);
    }
    return identities;
  }

 private:
  struct Entry {
    Identity identity;
    bool isAlive = false;
    uint64_t generation = 0;        // of the last `readChanges` that listed the process
    uint64_t imageFingerprint = 0;  // at the time that `ids` was read
    std::optional<UniqueIds> ids;
  };

  void updateEntry(const kinfo_proc& row, Changes& changes) {
    const Identity identity = toIdentity(row);
    const bool isZombie = row.kp_proc.p_stat == SZOMB;
    Entry& entry = entries_[identity.pid];
    if (entry.generation == 0 || entry.identity.start != identity.start) {
      markExited(entry, changes);
      entry = {identity, !isZombie, generation_, 0, std::nullopt};
      if (!isZombie && generation_ > 1) changes.started.push_back({toProcess(row), {}});
    }
    entry.generation = generation_;
    if (isZombie) markExited(entry, changes);
    if ((entry.ids && entry.imageFingerprint == getImageFingerprint(row)) || !mayInspect(row.kp_eproc.e_ucred.cr_uid))
      return;
    if (const auto ids = readUniqueIds(identity)) {
      entry.ids = ids;
      entry.imageFingerprint = getImageFingerprint(row);
      cacheParent(identity, *ids);
    }
  }

  static void markExited(Entry& entry, Changes& changes) {
    if (!std::exchange(entry.isAlive, false)) return;
    changes.exited.push_back(entry.identity);
    // Its last children may appear next, and a long-lived process may have been evicted from the cache.
    if (entry.ids) cacheParent(entry.identity, *entry.ids);
  }

  Identity findParent(const Process& child) {
    const auto& ids = entries_[child.pid].ids;
    if (const auto originalParent = ids && child.ppid == kLaunchd ? findOriginalParent(*ids) : std::nullopt)
      return *originalParent;
    const auto currentParent = entries_.find(child.ppid);
    const bool isParent = currentParent != entries_.end() && currentParent->second.identity.start <= child.start;
    return isParent ? currentParent->second.identity : Identity{};
  }

  // The table is read row by row, so it can lack both a parent that exits during the read and its new child.
  bool containsEveryPid() const {
    const auto pids = listPids();
    return pids && std::all_of(pids->begin(), pids->end(), [this](int32_t pid) { return entries_.count(pid); });
  }

  uint64_t generation_ = 0;
  std::unordered_map<int32_t, Entry> entries_;
};

}  // namespace

Result<std::unique_ptr<TableCursor>> openTableCursor() {
  std::unique_ptr<TableCursor> cursor = std::make_unique<DarwinTableCursor>();
  const auto initialChanges = cursor->readChanges(false);
  if (!initialChanges) return initialChanges.error();
  return cursor;
}

}  // namespace gleaner::platform
