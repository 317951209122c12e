// Matches environments and command lines inside the addon, so that their raw text never reaches JavaScript.
#pragma once

#include <regex.h>

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace gleaner {

// `ids` and `digests` are empty when none of the keys is set.
struct MatchResult {
  std::vector<std::string> ids;   // environment: per id key, the value if it is an id
  std::vector<uint64_t> digests;  // environment: per digest key
  std::vector<uint32_t> matches;  // command line: indexes of patterns
  std::string taskWorktree;       // command line
};

class Matcher {
 public:
  Matcher(const std::vector<std::string>& idKeys, const std::vector<std::string>& digestKeys);
  Matcher(const Matcher&) = delete;
  ~Matcher();

  // Adds `pattern`, a POSIX extended regular expression. Returns the error message, or an empty string.
  std::string addPattern(const std::string& pattern);

  MatchResult matchEnvironment(std::string_view block) const;
  MatchResult matchArguments(std::string_view block) const;

 private:
  std::vector<std::string> keys_;
  size_t idKeyCount_;
  std::deque<regex_t> patterns_;
};

}  // namespace gleaner
