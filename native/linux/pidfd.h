#pragma once

#include <sys/syscall.h>

#include "linux/procfs.h"

namespace gleaner {

// The same on every architecture, and missing from older headers.
inline constexpr long kPidfdSendSignal = 424;
inline constexpr long kPidfdOpen = 434;

inline procfs::Descriptor openPidfd(int32_t pid) {
  return procfs::Descriptor(static_cast<int>(syscall(kPidfdOpen, pid, 0)));
}

}  // namespace gleaner
