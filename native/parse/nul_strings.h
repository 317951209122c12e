// Environments and command lines: blocks of NUL-terminated strings.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gleaner {

// For each key, the value of its first entry, as getenv would give it; empty where there is none.
std::vector<std::string_view> findVariables(std::string_view block, const std::vector<std::string>& keys);

// Whether a process title has replaced the start of an environment block.
bool isOverwritten(std::string_view block);

// Whether `text` matches [A-Za-z0-9._-]{1,64}. No other text of a `block` may leave the addon.
bool isId(std::string_view text);

// A hash below 2^53, which is 0 only if `text` is empty.
uint64_t computeDigest(std::string_view text);

// The arguments in `block`, joined by spaces. The middle of a very long command line is omitted.
std::string joinArguments(std::string_view block);

// The `<id>-<slug>` after the first `.task-worktrees/` that has one; else empty.
std::string_view findTaskWorktree(std::string_view block);

// Whether `path` is `directory` or below it, comparing whole components.
bool isWithin(std::string_view path, std::string_view directory);

}  // namespace gleaner
