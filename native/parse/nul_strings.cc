#include "parse/nul_strings.h"

#include <algorithm>

namespace gleaner {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }

bool isIdCharacter(char c) {
  return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '.' || c == '_' || c == '-';
}

}  // namespace

std::vector<std::string_view> findVariables(std::string_view block, const std::vector<std::string>& keys) {
  std::vector<std::string_view> values(keys.size());
  while (!block.empty()) {
    const std::string_view entry = block.substr(0, block.find('\0'));
    block.remove_prefix(std::min(block.size(), entry.size() + 1));
    for (size_t index = 0; index < keys.size(); index++) {
      const std::string& key = keys[index];
      if (entry.size() <= key.size() || entry[key.size()] != '=' || values[index].data()) continue;
      if (entry.compare(0, key.size(), key) == 0) values[index] = entry.substr(key.size() + 1);
    }
  }
  return values;
}

bool isOverwritten(std::string_view block) {
  return !block.empty() && block.substr(0, block.find('\0')).find('=') == block.npos;
}

bool isId(std::string_view text) {
  return !text.empty() && text.size() <= 64 && std::all_of(text.begin(), text.end(), isIdCharacter);
}

uint64_t computeDigest(std::string_view text) {
  if (text.empty()) return 0;
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return std::max<uint64_t>((hash ^ (hash >> 53)) & ((uint64_t{1} << 53) - 1), 1);
}

std::string joinArguments(std::string_view block) {
  // A Java class path can put the main class near the end, so a long line keeps its first and last `kSegmentBytes`.
  constexpr size_t kSegmentBytes = 16 * 1024;
  block = block.substr(0, block.find_last_not_of('\0') + 1);
  std::string commandLine(block.substr(0, 2 * kSegmentBytes));
  if (block.size() > 2 * kSegmentBytes)
    commandLine.replace(kSegmentBytes, kSegmentBytes, block.substr(block.size() - kSegmentBytes));
  std::replace(commandLine.begin(), commandLine.end(), '\0', ' ');
  return commandLine;
}

std::string_view findTaskWorktree(std::string_view block) {
  constexpr std::string_view kDirectory = ".task-worktrees/";
  for (size_t offset = block.find(kDirectory); offset != block.npos; offset = block.find(kDirectory, offset + 1)) {
    if (offset > 0 && isIdCharacter(block[offset - 1])) continue;
    const std::string_view rest = block.substr(offset + kDirectory.size(), 65);
    const std::string_view name =
        rest.substr(0, std::find_if_not(rest.begin(), rest.end(), isIdCharacter) - rest.begin());
    const auto afterNumber = std::find_if_not(name.begin(), name.end(), isDigit);
    if (isId(name) && afterNumber != name.begin() && afterNumber != name.end() && *afterNumber == '-') return name;
  }
  return {};
}

bool isWithin(std::string_view path, std::string_view directory) {
  if (directory.empty() || path.substr(0, directory.size()) != directory) return false;
  return path.size() == directory.size() || directory.back() == '/' || path[directory.size()] == '/';
}

}  // namespace gleaner
