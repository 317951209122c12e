// The fake kernel's process model, and its smaller system calls.
#include "kernel.h"

#include <dlfcn.h>
#include <libproc.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/ucred.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <map>

namespace xnu {

long readIntSetting(const std::string& name, long defaultValue) {
  const auto text = readSetting(name);
  return text && !text->empty() ? atol(text->c_str()) : defaultValue;
}

long readIntSetting(int pid, const char* name, long defaultValue) {
  return readIntSetting(std::to_string(pid) + "." + name, defaultValue);
}

bool decrementSetting(const std::string& name) {
  const long remaining = readIntSetting(name);
  if (remaining > 0) writeSetting(name, std::to_string(remaining - 1));
  return remaining > 0;
}

bool injectFailure(const char* call) {
  if (!decrementSetting(std::string(call) + ".failures")) return false;
  errno = readIntSetting("errno", EIO);
  return true;
}

bool isReleaseAtLeast(double release) { return atof(readSetting("release").value_or("15.4").c_str()) >= release; }

uint64_t ticksToMicroseconds(uint64_t ticks) { return 1'700'000'000'000'000 + ticks * 10'000; }

bool Task::belongsToOtherUser() const { return geteuid() != 0 && geteuid() != uid; }

std::string Task::readName() const {
  const auto path = host::readExecutable(pid);
  if (path) return path->substr(path->rfind('/') + 1);
  const auto name = host::readShortName(pid);
  return name ? *name : "";
}

Task toTask(const gleaner::Process& process) {
  Task task{process};
  task.startMicros = ticksToMicroseconds(process.start) + readIntSetting(task.pid, "reuses");
  task.uid = readIntSetting(task.pid, "uid", task.uid);
  task.debugger = readIntSetting(task.pid, "debugger");
  // macOS has no subreapers.
  const int originalParent = readIntSetting(task.pid, "forker", task.ppid);
  if (originalParent != task.ppid) task.ppid = 1;
  if (readIntSetting(task.pid, "exiting")) task.state = gleaner::State::Exiting;
  return task;
}

std::optional<Task> findTask(int pid) {
  const auto process = host::readProcess(pid);
  if (!process) return std::nullopt;
  Task task = toTask(*process);
  // On Linux a process looks alive again between its leader's exit and its last thread's. On macOS it never does.
  const std::string stat = readProcFile(pid, "stat");
  const size_t state = stat.rfind(") ");
  if (!task.isZombie() && (state == stat.npos || stat[state + 2] == 'Z')) task.state = gleaner::State::Exiting;
  return task;
}

uint32_t getPidVersion(int pid) {
  return pid * 256 + readIntSetting(pid, "execs") + readIntSetting(pid, "reuses") * 128;
}

namespace {

int deliverSignal(int pid, int signal) {
  using gleaner::Signal;
  const std::map<int, Signal> supportedSignals{
      {SIGTERM, Signal::Term}, {SIGKILL, Signal::Kill}, {SIGSTOP, Signal::Stop}, {SIGCONT, Signal::Continue}};
  const auto task = findTask(pid);
  if (!supportedSignals.count(signal)) return EINVAL;
  if (!task) return ESRCH;
  if (task->belongsToOtherUser()) return EPERM;
  const auto sent = host::sendSignal(*task, supportedSignals.at(signal), [](const gleaner::Process&) { return true; });
  return sent ? 0 : sent.isNotFound() ? ESRCH : EPERM;
}

int signalWithToken(audit_token_t* token, int signal) {
  const int pid = token->val[5];
  const std::string prefix = std::to_string(pid);
  if (decrementSetting(prefix + ".execs-at-signal"))
    writeSetting(prefix + ".execs", std::to_string(readIntSetting(pid, "execs") + 1));
  if (decrementSetting(prefix + ".reused-at-signal")) writeSetting(prefix + ".reuses", "1");
  return token->val[7] == getPidVersion(pid) ? deliverSignal(pid, signal) : ESRCH;
}

}  // namespace
}  // namespace xnu

using namespace xnu;

void* dlsym(void*, const char* name) {
  const bool isAvailable = isReleaseAtLeast(14.2) && std::string(name) == "proc_signal_with_audittoken";
  return isAvailable ? reinterpret_cast<void*>(signalWithToken) : nullptr;
}

int kill(pid_t pid, int signal) {
  const int error = deliverSignal(pid, signal);
  return error ? failWithErrno(error) : 0;
}

uid_t geteuid() { return readIntSetting("euid", getuid()); }

pid_t getsid(pid_t pid) {
  const auto task = findTask(pid ? pid : getpid());
  return task && !task->isZombie() ? task->sid : failWithErrno(ESRCH);
}

int gettimeofday(timeval* time, void*) {
  const uint64_t now = ticksToMicroseconds(host::getKernelTime());
  *time = {static_cast<time_t>(now / 1'000'000), static_cast<suseconds_t>(now % 1'000'000)};
  return 0;
}

int pthread_threadid_np(pthread_t, __uint64_t* thread) {
  *thread = host::getCurrentThreadId();
  return 0;
}

int stat(const char* path, struct stat* stats) {
  if (injectFailure("stat")) return -1;
  const auto status = statPath(path);
  if (!status || status->isAccessDenied) return failWithErrno(status ? EACCES : ENOENT);
  stats->st_dev = status->device;
  stats->st_ino = status->inode;
  return 0;
}

int getsockopt(int socket, int level, int option, void* value, socklen_t* length) {
  const auto peer = host::readPeer(socket);
  if (!peer) return failWithErrno(ENOTSOCK);
  if (level == SOL_LOCAL && option == LOCAL_PEERCRED && *length == sizeof(xucred)) {
    static_cast<xucred*>(value)->cr_uid = peer->uid;
    return 0;
  }
  if (level != SOL_LOCAL || option != LOCAL_PEERPID || *length != sizeof(pid_t)) return failWithErrno(EINVAL);
  if (isHungUp(socket)) return failWithErrno(ENOTCONN);
  *static_cast<pid_t*>(value) = peer->pid;
  return 0;
}
