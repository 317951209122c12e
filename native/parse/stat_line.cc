#include "parse/stat_line.h"

namespace gleaner {

std::optional<StatLine> parseStatLine(std::string_view line) {
  // The name may contain any text, even `) Z (`. No later field contains a parenthesis.
  const size_t open = line.find('(');
  const size_t close = line.rfind(')');
  if (open == line.npos || close == line.npos || close < open || line.size() < close + 4) return std::nullopt;

  constexpr int kLastRequiredField = 38;
  constexpr int kLastField = 51;
  uint64_t field[kLastField + 1] = {};
  int fieldNumber = 4;
  for (size_t offset = close + 3; fieldNumber <= kLastField && offset < line.size() && line[offset] == ' ';
       fieldNumber++) {
    const bool negative = ++offset < line.size() && line[offset] == '-';
    const size_t first = offset += negative;
    uint64_t value = 0;
    for (; offset < line.size() && line[offset] >= '0' && line[offset] <= '9'; offset++)
      value = value * 10 + (line[offset] - '0');
    if (offset == first) return std::nullopt;
    field[fieldNumber] = negative ? 0 - value : value;
  }
  if (fieldNumber <= kLastRequiredField) return std::nullopt;

  StatLine stat;
  stat.name = line.substr(open + 1, close - open - 1);
  stat.state = line[close + 2];
  stat.ppid = static_cast<int32_t>(field[4]);
  stat.pgid = static_cast<int32_t>(field[5]);
  stat.sid = static_cast<int32_t>(field[6]);
  stat.terminal = static_cast<uint32_t>(field[7]);
  stat.foregroundGroup = static_cast<int32_t>(field[8]);
  stat.flags = static_cast<uint32_t>(field[9]);
  stat.cpuTicks = field[14] + field[15];
  stat.threads = static_cast<int32_t>(field[20]);
  stat.start = field[22];
  stat.residentPages = field[24];
  stat.codeStart = field[26];
  stat.ignoredSignals = field[33];
  stat.caughtSignals = field[34];
  stat.isThread = field[38] == UINT64_MAX;
  stat.environmentSize = field[51] > field[50] ? field[51] - field[50] : 0;
  return stat;
}

}  // namespace gleaner
