// The system calls that Node lacks and `gleaner run` needs to be transparent between a shell and its command.
#pragma once

#include <cstdint>
#include <vector>

namespace gleaner::wrapper {

// Wraps Node's handlers for `signals`, to record the sender of each signal and how `child` terminated.
void traceSignals(int32_t child, const std::vector<int32_t>& signals);
// Whether the terminal sent the last `signal`, in which case the child received it too.
bool wasSentByTerminal(int signal);
// The sender of the last SIGTERM if it was in this process group or had already exited; otherwise 0.
int32_t getGroupSigtermSender();
// The signal that killed the child, or 0. Node reports a real-time one as a clean exit.
int getChildFatalSignal();
// The signal that stopped the child since the last call, or 0.
int takeChildStop();

// Reaps adopted zombies. libuv must reap the traced child, so call this again after the child's exit event.
// Returns false if this process has no children left.
bool reapZombies();
bool hasReapedZombies();

// Takes the default action of `signal` on this process, without a core file. After a stop, returns on SIGCONT.
void raiseWithDefaultAction(int signal);

}  // namespace gleaner::wrapper
