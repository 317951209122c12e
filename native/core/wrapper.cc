#include "core/wrapper.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>

namespace gleaner::wrapper {
namespace {

std::atomic<int32_t> tracedChild{0};
std::atomic<int> fatalSignal{0};
std::atomic<bool> fromTerminal[NSIG];
std::atomic<int32_t> groupSigtermSender{0};
bool hasReapedAny = false;
struct sigaction nodeHandlers[NSIG];

siginfo_t waitWithoutBlocking(idtype_t type, int32_t pid, int options) {
  siginfo_t info{};
  waitid(type, pid, &info, options | WNOHANG);
  return info;
}

void recordChildExit() {
  const siginfo_t info = waitWithoutBlocking(P_PID, tracedChild, WEXITED | WNOWAIT);
  if (info.si_pid != 0 && info.si_code != CLD_EXITED) fatalSignal = info.si_status;
}

bool isFromTerminal([[maybe_unused]] int signal, const siginfo_t& info) {
#ifdef __APPLE__
  // XNU reports the process that wrote to the pty as `si_pid`.
  const bool isKeyboardSignal = signal == SIGINT || signal == SIGQUIT || signal == SIGTSTP;
  const bool inForeground = tcgetpgrp(0) == getpgrp() || tcgetpgrp(1) == getpgrp() || tcgetpgrp(2) == getpgrp();
  return isKeyboardSignal && inForeground && getsid(info.si_pid) != getsid(0);
#else
  return info.si_code == SI_KERNEL;
#endif
}

void onSignal(int signal, siginfo_t* info, void*) {
  const int interruptedErrno = errno;
  if (signal == SIGCHLD) recordChildExit();
  fromTerminal[signal] = isFromTerminal(signal, *info);
  if (signal == SIGTERM) {
    // Read here, because a shell that runs `kill 0` in its trap exits at once.
    const pid_t senderGroup = getpgid(info->si_pid);
    groupSigtermSender = senderGroup == getpgrp() || senderGroup < 0 ? info->si_pid : 0;
  }
  errno = interruptedErrno;
  nodeHandlers[signal].sa_handler(signal);
}

}  // namespace

void traceSignals(int32_t child, const std::vector<int32_t>& signals) {
  tracedChild = child;
  fatalSignal = 0;
  for (const int signal : signals) {
    struct sigaction action;
    if (signal <= 0 || signal >= NSIG || sigaction(signal, nullptr, &action) != 0) continue;
    if (action.sa_flags & SA_SIGINFO || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) continue;
    nodeHandlers[signal] = action;
    action.sa_sigaction = onSignal;
    action.sa_flags |= SA_SIGINFO;
    sigaction(signal, &action, nullptr);
  }
  recordChildExit();
}

int32_t getGroupSigtermSender() { return groupSigtermSender; }

bool wasSentByTerminal(int signal) { return signal > 0 && signal < NSIG && fromTerminal[signal]; }

int getChildFatalSignal() { return fatalSignal; }

int takeChildStop() {
  const siginfo_t info = waitWithoutBlocking(P_PID, tracedChild, WSTOPPED);
  return info.si_pid != 0 && info.si_code == CLD_STOPPED ? info.si_status : 0;
}

bool reapZombies() {
  // Bounded, because a fork loop produces zombies indefinitely. A remaining zombie raises its own SIGCHLD.
  for (int reapedCount = 0; reapedCount < 20000; reapedCount++) {
    errno = 0;
    const pid_t pid = waitWithoutBlocking(P_ALL, 0, WEXITED | WNOWAIT).si_pid;
    if (pid == 0 || pid == tracedChild) return errno != ECHILD;
    waitWithoutBlocking(P_PID, pid, WEXITED);
    hasReapedAny = true;
  }
  return true;
}

bool hasReapedZombies() { return hasReapedAny; }

void raiseWithDefaultAction(int signal) {
  const rlimit noCore{0, 0};
  setrlimit(RLIMIT_CORE, &noCore);
  struct sigaction defaultAction {};
  defaultAction.sa_handler = SIG_DFL;
  struct sigaction previous;
  const bool replaced = sigaction(signal, &defaultAction, &previous) == 0;
  raise(signal);
  if (replaced) sigaction(signal, &previous, nullptr);
}

}  // namespace gleaner::wrapper
