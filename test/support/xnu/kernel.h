// The fake macOS kernel's view of a process: a real Linux process, modified by the test's settings.
#pragma once

#include <cerrno>

#include "linux.h"

namespace xnu {

namespace host = gleaner::platform;

long readIntSetting(const std::string& name, long defaultValue = 0);
long readIntSetting(int pid, const char* name, long defaultValue = 0);
// Decrements the setting `name`. Returns whether it was above zero.
bool decrementSetting(const std::string& name);
// Returns true and sets errno if the test has requested a failure of `call`.
bool injectFailure(const char* call);
bool isReleaseAtLeast(double release);
inline long getTicksPerSecond() { return readIntSetting("tbfrequency", 24'000'000); }

// Linux counts from boot in ticks, macOS from 1970 in microseconds.
uint64_t ticksToMicroseconds(uint64_t ticks);

struct Task : gleaner::Process {
  uint64_t startMicros = 0;
  int debugger = 0;
  bool isZombie() const { return state == gleaner::State::Dead; }
  // Only the table row of such a task is readable.
  bool isExitingOrZombie() const { return isZombie() || state == gleaner::State::Exiting; }
  bool belongsToOtherUser() const;
  std::string readName() const;
};
Task toTask(const gleaner::Process& process);
std::optional<Task> findTask(int pid);
uint32_t getPidVersion(int pid);

// Sets errno to `error` and returns `result`.
inline int failWithErrno(int error, int result = -1) {
  errno = error;
  return result;
}

}  // namespace xnu
