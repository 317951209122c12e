#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace gleaner {

// The fields of /proc/<pid>/stat that we use, with their numbers in proc(5).
struct StatLine {
  std::string_view name;         // (2), a view into the input
  char state = 0;                // (3)
  int32_t ppid = 0;              // (4)
  int32_t pgid = 0;              // (5)
  int32_t sid = 0;               // (6)
  uint32_t terminal = 0;         // (7)
  int32_t foregroundGroup = 0;   // (8)
  uint32_t flags = 0;            // (9)
  uint64_t cpuTicks = 0;         // (14) + (15)
  int32_t threads = 0;           // (20)
  uint64_t start = 0;            // (22)
  uint64_t residentPages = 0;    // (24)
  uint64_t codeStart = 0;        // (26): 0 until an exec is complete
  uint64_t ignoredSignals = 0;   // (33): bit N - 1 stands for signal N
  uint64_t caughtSignals = 0;    // (34)
  bool isThread = false;         // (38) is -1
  uint64_t environmentSize = 0;  // (51) - (50)
};

std::optional<StatLine> parseStatLine(std::string_view line);

}  // namespace gleaner
