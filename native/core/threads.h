// A pool of detached threads. A read can block indefinitely, which on libuv's pool would also block Node's exit.
#pragma once

#include <cstddef>
#include <functional>

namespace gleaner {

// Never queues `job` behind another job. Returns false if no thread can be created.
bool runDetached(std::function<void()> job);

// Calls `visit` for each index below `count`, on several threads if `count` is large, and waits for all calls.
void parallelFor(size_t count, const std::function<void(size_t)>& visit);

}  // namespace gleaner
