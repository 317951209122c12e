#include "parse/procargs.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace gleaner {
namespace {

constexpr size_t kNoPosition = std::string_view::npos;
constexpr size_t kPathAlignment = 8;

std::string_view getFirstString(std::string_view block) { return block.substr(0, block.find('\0')); }

std::string_view getBasename(std::string_view path) { return path.substr(path.rfind('/') + 1); }

size_t measureStrings(std::string_view block, int32_t count) {
  size_t length = 0;
  for (; count > 0 && length < block.size(); count--) length += getFirstString(block.substr(length)).size() + 1;
  return std::min(length, block.size());
}

bool containsOnlyAssignments(std::string_view block) {
  for (; !block.empty(); block.remove_prefix(measureStrings(block, 1))) {
    const std::string_view entry = getFirstString(block);
    const size_t equals = entry.find('=');
    if (!entry.empty() && (equals == kNoPosition || equals == 0 || entry[0] == '-')) return false;
  }
  return true;
}

// A process title overwrites argv but not argc. A long title leaves fewer NULs than argc, so `argcStrings` extends into
// the environment. `make CC=clang` looks the same, except that its argv[0] still names the program at `path`.
size_t measureArguments(std::string_view argcStrings, std::string_view path) {
  const std::string_view title = getFirstString(argcStrings);
  if (title.empty() || getBasename(title) == getBasename(path)) return argcStrings.size();
  const size_t next = argcStrings.find_first_not_of('\0', title.size());
  return next != kNoPosition && containsOnlyAssignments(argcStrings.substr(next)) ? next : argcStrings.size();
}

}  // namespace

std::optional<ProcArgs> parseProcArgs(std::string_view reply) {
  int32_t argc = 0;
  if (reply.size() < sizeof argc) return std::nullopt;
  std::memcpy(&argc, reply.data(), sizeof argc);
  reply.remove_prefix(sizeof argc);

  // Computes the padding instead of skipping NULs, because an empty argv[0] would look like padding.
  const std::string_view path = getFirstString(reply);
  const size_t paddedPath = (path.size() / kPathAlignment + 1) * kPathAlignment;
  if (argc < 0 || paddedPath > reply.size()) return std::nullopt;
  const std::string_view strings = reply.substr(paddedPath);

  const std::string_view argcStrings = strings.substr(0, measureStrings(strings, argc));
  ProcArgs parsed{argcStrings.substr(0, measureArguments(argcStrings, path)), std::nullopt};
  if (strings.find_first_not_of('\0', argcStrings.size()) != kNoPosition) {
    parsed.environment = strings.substr(strings.find_first_not_of('\0', parsed.arguments.size()));
  }
  return parsed;
}

}  // namespace gleaner
