#include "core/table.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "core/threads.h"
#include "parse/nul_strings.h"

namespace gleaner {

Result<std::vector<Process>> readProcesses(const std::vector<int32_t>& pids, const RowReader& read) {
  std::vector<Result<Process>> results(pids.size(), kNotFound);
  parallelFor(pids.size(), [&](size_t index) { results[index] = read(pids[index]); });
  std::vector<Process> rows;
  rows.reserve(pids.size());
  for (const auto& result : results) {
    if (result) rows.push_back(*result);
    if (!result && result.error().kind == ReadError::Failed) return result.error();
  }
  return rows;
}

Result<bool> isRunning(Identity identity) {
  const auto process = platform::readProcess(identity.pid);
  if (process) return process->start == identity.start && process->state != State::Dead;
  return process.isNotFound() ? Result<bool>(false) : process.error();
}

Result<CwdSearch> findByCwd(const std::vector<std::string>& directories) {
  const auto pids = platform::listPids();
  if (!pids) return pids.error();
  CwdSearch search;
  std::optional<ReadError> failure;
  std::mutex mutex;
  parallelFor(pids->size(), [&](size_t index) {
    const auto cwd = platform::readCwd((*pids)[index]);
    const auto containsCwd = [&](const std::string& directory) { return isWithin(cwd->path, directory); };
    if (cwd ? std::none_of(directories.begin(), directories.end(), containsCwd) : cwd.isNotFound()) return;
    std::lock_guard lock(mutex);
    if (cwd) {
      search.pids.push_back((*pids)[index]);
    } else if (cwd.error().kind == ReadError::Hidden) {
      search.hiddenCount++;
    } else {
      failure = cwd.error();
    }
  });
  if (failure) return *failure;
  return search;
}

}  // namespace gleaner
