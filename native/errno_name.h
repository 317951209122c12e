#pragma once

#include <cerrno>
#include <utility>

namespace gleaner {

// Static, because the tests link both back ends into one addon, and their errno numbers differ.
static inline const char* getErrnoName(int error) {
#define GLEANER_ERRNO(name) \
  { name, #name }
  static constexpr std::pair<int, const char*> kNames[] = {
      GLEANER_ERRNO(ENOENT), GLEANER_ERRNO(ESRCH),  GLEANER_ERRNO(EACCES),       GLEANER_ERRNO(EPERM),
      GLEANER_ERRNO(EMFILE), GLEANER_ERRNO(ENFILE), GLEANER_ERRNO(ENOMEM),       GLEANER_ERRNO(EAGAIN),
      GLEANER_ERRNO(EINVAL), GLEANER_ERRNO(ENOSYS), GLEANER_ERRNO(ENAMETOOLONG), GLEANER_ERRNO(EISDIR),
      GLEANER_ERRNO(EBADF),  GLEANER_ERRNO(EINTR),  GLEANER_ERRNO(ENOTSOCK),     GLEANER_ERRNO(EPROTONOSUPPORT)};
#undef GLEANER_ERRNO
  for (const auto& [number, name] : kNames) {
    if (number == error) return name;
  }
  return "EIO";
}

}  // namespace gleaner
