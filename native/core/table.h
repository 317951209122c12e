#pragma once

#include <functional>

#include "platform.h"

namespace gleaner {

using RowReader = std::function<Result<Process>(int32_t pid)>;

// The rows of the `pids` that exist and are visible. Fails as a whole, instead of omitting an unreadable one.
Result<std::vector<Process>> readProcesses(const std::vector<int32_t>& pids,
                                           const RowReader& read = platform::readProcess);

// False also if `identity.pid` has been reused.
Result<bool> isRunning(Identity identity);

struct CwdSearch {
  std::vector<int32_t> pids;
  uint32_t hiddenCount = 0;  // live processes whose cwd we may not read
};

// The processes whose cwd is within one of `directories`, even if it has been removed.
Result<CwdSearch> findByCwd(const std::vector<std::string>& directories);

}  // namespace gleaner
