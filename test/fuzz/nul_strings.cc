#include "parse/nul_strings.h"

#include <filesystem>
#include <map>

#include "check.h"

using namespace gleaner;

static bool matchesIdPattern(std::string_view text) {
  constexpr std::string_view kAllowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";
  return !text.empty() && text.size() <= 64 && text.find_first_not_of(kAllowed) == text.npos;
}

void checkAnyBytes(std::string_view block) {
  assert(isId(block) == matchesIdPattern(block));
  assert(computeDigest(block) < uint64_t{1} << 53 && (computeDigest(block) == 0) == block.empty());

  const std::string commandLine = joinArguments(block);
  assert(commandLine.size() <= block.size() && commandLine.find('\0') == commandLine.npos);

  const std::string_view value = findVariables(block, {"OWNER"})[0];
  assert(isViewOf(value, block) && value.find('\0') == value.npos);
  const std::string entry = std::string("\0OWNER=", 7).append(value) + '\0';
  assert(value.empty() || ('\0' + std::string(block) + '\0').find(entry) != std::string::npos);

  // This is the only text of a command line that may leave the addon.
  const std::string_view task = findTaskWorktree(block);
  assert(task.empty() || (matchesIdPattern(task) && isdigit(task[0])));
  assert(task.empty() || block.find(std::string(".task-worktrees/").append(task)) != block.npos);
}

static void checkVariables(FuzzedDataProvider& input) {
  const std::vector<std::string> keys{"OWNER", "OWNER_2", "OWN", "X"};
  std::map<std::string, std::string> expectedValues;
  std::string block;
  for (int count = input.ConsumeIntegralInRange(0, 8); count > 0; count--) {
    const std::string key = input.PickValueInArray({"OWNER", "OWNER_2", "OWN", "XOWNER", ""});
    const std::string value = consumeText(input, 80);
    expectedValues.emplace(key, value);
    block += key + "=" + value + std::string(input.ConsumeIntegralInRange(1, 3), '\0');
  }
  const auto values = findVariables(block, keys);
  for (size_t index = 0; index < keys.size(); index++) assert(values[index] == expectedValues[keys[index]]);
}

static std::filesystem::path consumePath(FuzzedDataProvider& input) {
  std::filesystem::path path = "/";
  for (int count = input.ConsumeIntegralInRange(0, 4); count > 0; count--) {
    path /= input.PickValueInArray({"wt", "wt2", "w", "wt (deleted)"});
  }
  return path;
}

void checkWellFormed(FuzzedDataProvider& input) {
  const auto path = consumePath(input);
  const auto directory = consumePath(input);
  const bool isBelow =
      std::mismatch(directory.begin(), directory.end(), path.begin(), path.end()).first == directory.end();
  assert(isWithin(path.native(), directory.native()) == isBelow);
  checkVariables(input);
}
