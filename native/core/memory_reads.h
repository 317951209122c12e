// Reading a process's environment or arguments takes its memory lock, which a hung process may hold indefinitely.
#pragma once

#include "core/matcher.h"
#include "platform.h"

namespace gleaner {

enum class MemoryRegion { Environment, Arguments };

// One result for each of `processes`. A read that blocks is abandoned on its thread and reported as `TimedOut`, while
// the other reads continue. Until it returns, later reads of that process report `TimedOut` immediately.
std::vector<Result<MatchResult>> matchMemory(MemoryRegion region, const std::vector<Identity>& processes,
                                             std::shared_ptr<const Matcher> matcher);

}  // namespace gleaner
