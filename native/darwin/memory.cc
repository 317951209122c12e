// Arguments and environment, which the kernel copies from the process's own stack.
#include <pthread.h>
#include <unistd.h>

#include "darwin/kernel.h"
#include "parse/procargs.h"

namespace gleaner::platform {

using namespace darwin;

namespace {

template <typename Select>
Result<std::string> readBlock(int32_t pid, Select selectBlock) {
  int limitName[] = {CTL_KERN, KERN_ARGMAX};
  int limit = 0;
  size_t length = sizeof limit;
  if (sysctl(limitName, std::size(limitName), &limit, &length, nullptr, 0) != 0) return toSystemError(errno);

  // Left uninitialised, so that only the pages that the kernel fills cost anything.
  const std::unique_ptr<char[]> reply(new char[limit]);
  int name[] = {CTL_KERN, KERN_PROCARGS2, pid};
  length = limit;
  if (sysctl(name, std::size(name), reply.get(), &length, nullptr, 0) != 0) return toProcessError(pid, errno);
  // If the data exceeds `limit`, the kernel returns its end instead of its start, without an error.
  if (length >= static_cast<size_t>(limit)) return ReadError{ReadError::Hidden, "E2BIG"};

  const auto parsed = parseProcArgs({reply.get(), length});
  if (!parsed) return toSystemError(EIO);
  const std::optional<std::string_view> block = selectBlock(*parsed);
  if (!block) return ReadError{ReadError::Hidden, "EPERM"};
  return std::string(*block);
}

}  // namespace

Result<std::string> readEnvironment(int32_t pid) {
  return readBlock(pid, [](const ProcArgs& parsed) { return parsed.environment; });
}

Result<std::string> readArguments(int32_t pid) {
  return readBlock(pid, [](const ProcArgs& parsed) { return parsed.arguments; });
}

uint64_t getCurrentThreadId() {
  __uint64_t thread = 0;
  pthread_threadid_np(nullptr, &thread);
  return thread;
}

bool isThreadWaiting(uint64_t thread) {
  proc_threadinfo info{};
  return fetchInfo(getpid(), PROC_PIDTHREADID64INFO, thread, info) != 0 || info.pth_run_state != TH_STATE_RUNNING;
}

}  // namespace gleaner::platform
