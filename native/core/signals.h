#pragma once

#include "platform.h"

namespace gleaner {

// A process as it was when it was selected. A fingerprint is the digest of a path; 0 skips that check.
struct Target : Identity {
  uint64_t executableFingerprint = 0;
  uint64_t cwdFingerprint = 0;
};

// In the order of OUTCOMES in src/process/signal.ts.
enum class SignalOutcome : uint8_t { Sent, Exited, Changed, Denied, Failed };

// Sends `signal` only if `target` is unchanged. `Continue` follows `Term`, so that a stopped process handles it.
SignalOutcome signalTarget(const Target& target, Signal signal);

}  // namespace gleaner
