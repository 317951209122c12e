#include "core/signals.h"

#include <unistd.h>

#include "parse/nul_strings.h"

namespace gleaner {

SignalOutcome signalTarget(const Target& target, Signal signal) {
  const auto isUnchanged = [&](const Process& process) {
    if (process.uid != geteuid()) return false;
    if (target.executableFingerprint) {
      const auto executable = platform::readExecutable(process.pid);
      if (!executable || computeDigest(*executable) != target.executableFingerprint) return false;
    }
    if (!target.cwdFingerprint) return true;
    const auto cwd = platform::readCwd(process.pid);
    return cwd && computeDigest(cwd->path) == target.cwdFingerprint;
  };
  const auto sent = platform::sendSignal(target, signal, isUnchanged);
  if (sent.isNotFound()) return SignalOutcome::Exited;
  if (!sent) return sent.error().kind == ReadError::Hidden ? SignalOutcome::Denied : SignalOutcome::Failed;
  if (!*sent) return SignalOutcome::Changed;
  if (signal == Signal::Term) (void)platform::sendSignal(target, Signal::Continue, [](const Process&) { return true; });
  return SignalOutcome::Sent;
}

}  // namespace gleaner
