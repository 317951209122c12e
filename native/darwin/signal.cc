#include <signal.h>

#include "darwin/kernel.h"

namespace gleaner::platform {

using namespace darwin;

namespace {

// The kernel compares only the pid and the version, and holds a reference to the process while it signals.
Result<audit_token_t> createAuditToken(int32_t pid) {
  audit_token_t token{};
  if (!getAuditTokenSignalFunction()) return token;
  const auto ids = readInfo<UniqueIds>(pid, kUniqueIdsFlavor);
  if (!ids) return ids.error();
  token.val[5] = pid;
  token.val[7] = ids->version;
  return token;
}

// Returns an errno, or 0.
int deliverSignal(int32_t pid, audit_token_t token, Signal signal) {
  const int number = signal == Signal::Term   ? SIGTERM
                     : signal == Signal::Kill ? SIGKILL
                     : signal == Signal::Stop ? SIGSTOP
                                              : SIGCONT;
  if (getAuditTokenSignalFunction()) return getAuditTokenSignalFunction()(&token, number);
  return kill(pid, number) == 0 ? 0 : errno;
}

}  // namespace

Result<bool> sendSignal(Identity target, Signal signal, const std::function<bool(const Process&)>& confirm) {
  if (target.pid <= kLaunchd) return ReadError{ReadError::Hidden, "EPERM"};
  for (int attempt = 0; attempt < kMaxAttempts; attempt++) {
    const auto token = createAuditToken(target.pid);
    if (!token) return token.error();
    const auto process = readProcess(target.pid);
    if (!process) return process.error();
    if (process->start != target.start || process->state == State::Dead) return kNotFound;
    if (!confirm(*process)) return false;

    const int error = deliverSignal(target.pid, *token, signal);
    if (!error) return true;
    // An exec also invalidates `token`, so retry on ESRCH: `confirm` must check the new program.
    if (error != ESRCH) return toProcessError(target.pid, error);
  }
  return kRetriesExhausted;
}

}  // namespace gleaner::platform
