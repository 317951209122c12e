#include "parse/stat_line.h"

#include "check.h"

using gleaner::parseStatLine;

void checkAnyBytes(std::string_view line) {
  if (const auto stat = parseStatLine(line)) assert(isViewOf(stat->name, line));
}

// A process chooses its own name, and no name may change what is read of the other fields.
void checkWellFormed(FuzzedDataProvider& input) {
  const std::string name = consumeText(input, 64);
  const char state = input.PickValueInArray({'R', 'S', 'D', 'T', 't', 'Z', 'X', 'I'});
  int64_t field[53] = {};
  std::string line = "42 (" + name + ") " + state;
  std::string truncated;
  for (int number = 4; number <= 52; number++) {
    field[number] =
        number == 22 ? input.ConsumeIntegralInRange<int64_t>(0, INT64_MAX) : input.ConsumeIntegral<int32_t>();
    line += " " + std::to_string(field[number]);
    if (number == 22) truncated = line.substr(0, line.size() - 1);
  }
  line += '\n';

  const auto stat = parseStatLine(line);
  assert(stat && stat->name == name && stat->state == state);
  assert(stat->ppid == field[4] && stat->pgid == field[5] && stat->sid == field[6]);
  assert(stat->foregroundGroup == field[8] && stat->threads == field[20]);
  assert(stat->start == static_cast<uint64_t>(field[22]));
  assert(stat->isThread == (field[38] == -1));
  // A truncated start time would give a wrong identity.
  assert(!parseStatLine(truncated));
}
