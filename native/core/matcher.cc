#include "core/matcher.h"

#include <algorithm>

#include "parse/nul_strings.h"

namespace gleaner {

Matcher::Matcher(const std::vector<std::string>& idKeys, const std::vector<std::string>& digestKeys)
    : keys_(idKeys), idKeyCount_(idKeys.size()) {
  keys_.insert(keys_.end(), digestKeys.begin(), digestKeys.end());
}

Matcher::~Matcher() {
  for (regex_t& pattern : patterns_) regfree(&pattern);
}

std::string Matcher::addPattern(const std::string& pattern) {
  regex_t& compiled = patterns_.emplace_back();
  const int error = regcomp(&compiled, pattern.c_str(), REG_EXTENDED | REG_NOSUB);
  if (error == 0) return {};
  char message[128];
  regerror(error, &compiled, message, sizeof message);
  patterns_.pop_back();
  return message;
}

MatchResult Matcher::matchEnvironment(std::string_view block) const {
  MatchResult match;
  const auto values = findVariables(block, keys_);
  if (std::all_of(values.begin(), values.end(), [](std::string_view value) { return value.empty(); })) return match;
  for (const std::string_view value : values) {
    if (match.ids.size() < idKeyCount_) {
      match.ids.emplace_back(isId(value) ? value : std::string_view());
    } else {
      match.digests.push_back(computeDigest(value));
    }
  }
  return match;
}

MatchResult Matcher::matchArguments(std::string_view block) const {
  MatchResult match;
  const std::string commandLine = joinArguments(block);
  for (uint32_t index = 0; index < patterns_.size(); index++) {
    if (regexec(&patterns_[index], commandLine.c_str(), 0, nullptr, 0) == 0) match.matches.push_back(index);
  }
  match.taskWorktree = findTaskWorktree(block);
  return match;
}

}  // namespace gleaner
