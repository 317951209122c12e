// An orphan refers to its original parent only by `UniqueIds`, which are readable only while that parent exists.
// This caches the ids of recently seen processes, for every `TableCursor` in this process.
#pragma once

#include <optional>

#include "darwin/kernel.h"

namespace gleaner::darwin {

// Also reads a zombie. Empty for another user's process, and if `process.pid` was reused.
std::optional<UniqueIds> readUniqueIds(Identity process);

void cacheParent(Identity process, const UniqueIds& ids);
std::optional<Identity> findOriginalParent(const UniqueIds& child);

}  // namespace gleaner::darwin
