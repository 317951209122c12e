// The reply of macOS's KERN_PROCARGS2: argc, the path given to exec, padding, argv, the environment.
#pragma once

#include <optional>
#include <string_view>

namespace gleaner {

// NUL-separated blocks that point into the reply.
struct ProcArgs {
  std::string_view arguments;
  // Absent if the kernel withheld it. It ends with strings that the kernel adds (`pfz=` and others), because no
  // reliable separator precedes them.
  std::optional<std::string_view> environment;
};

std::optional<ProcArgs> parseProcArgs(std::string_view reply);

}  // namespace gleaner
