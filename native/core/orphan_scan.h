// A process that forks and exits in a loop evades every read of the whole table. This scans the newest pids instead.
#pragma once

#include "core/matcher.h"
#include "platform.h"

namespace gleaner {

// Selects new orphans. One match of `ids`, `subreaperPid`, `controlGroup` or `directory` suffices. An empty or 0 field
// matches nothing.
struct OrphanFilter {
  std::shared_ptr<const Matcher> matcher;
  uint64_t minStart = 0;
  std::vector<std::string> ids;  // marker values
  int32_t subreaperPid = 0;      // matches the orphans that this subreaper adopts
  std::string controlGroup;
  std::string directory;            // matches an orphan without a terminal whose cwd is within it
  std::vector<int32_t> subreapers;  // pids that are known to adopt orphans
  std::vector<int32_t> ancestors;   // pids that might adopt orphans
  std::string testRoot;             // if set, a process whose cwd is outside it never matches
  bool suspend = false;             // send SIGSTOP to each match, so that it cannot fork while it is evaluated
};

struct OrphanScanResult {
  std::vector<Identity> found;
  bool isQuiescent = false;  // the scan saw an interval without forks, so it missed no process
};

// Matches the processes that started since `cursor` was opened against `filter`, until quiescence or a short timeout.
OrphanScanResult scanNewOrphans(std::shared_ptr<platform::TableCursor> cursor, OrphanFilter filter);

}  // namespace gleaner
