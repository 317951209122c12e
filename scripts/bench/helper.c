// Syscall baselines and workloads that a shell cannot provide. Blocking subcommands exit on EOF of standard input.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double readClockMs(clockid_t clock) {
  struct timespec time;
  if (clock_gettime(clock, &time)) exit(1);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int printNumber(double value) { return dprintf(1, "%.4f\n", value) < 0; }

static int waitForEof(int timeoutMs) { return poll(&(struct pollfd){0, POLLIN, 0}, 1, timeoutMs) > 0; }

static void readFile(int root, const char* pid, const char* name) {
  static char bytes[1 << 18];
  char path[300];
  snprintf(path, sizeof path, "%s/%s", pid, name);
  if (!strcmp(name, "cwd")) {
    (void)!readlinkat(root, path, bytes, 4096);
    return;
  }
  const int file = openat(root, path, O_RDONLY);
  (void)!read(file, bytes, sizeof bytes);
  close(file);
}

// read-all FILE: prints the CPU time to list /proc and read FILE of each process.
static int timeReadAll(const char* name) {
  const double startMs = readClockMs(CLOCK_PROCESS_CPUTIME_ID);
  DIR* root = opendir("/proc");
  for (struct dirent* entry; (entry = readdir(root));) {
    if (atoi(entry->d_name)) readFile(dirfd(root), entry->d_name, name);
  }
  return printNumber(readClockMs(CLOCK_PROCESS_CPUTIME_ID) - startMs);
}

// read-new PID...: prints the CPU time to read `stat` and `environ` of each PID.
static int timeReadNew(char** pids) {
  const double startMs = readClockMs(CLOCK_PROCESS_CPUTIME_ID);
  for (const int root = open("/proc", O_DIRECTORY); *pids; pids++) {
    readFile(root, *pids, "stat");
    readFile(root, *pids, "environ");
  }
  return printNumber(readClockMs(CLOCK_PROCESS_CPUTIME_ID) - startMs);
}

// cpu PID: prints the CPU time of PID, at a higher resolution than /proc provides.
static int printCpuTime(pid_t pid) {
  clockid_t clock;
  return clock_getcpuclockid(pid, &clock) || printNumber(readClockMs(clock));
}

// await-sigterm: prints 0 when ready, then the time at which SIGTERM arrives. Exits on EOF of descriptor 3.
static int awaitSigterm(void) {
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  sigprocmask(SIG_BLOCK, &term, NULL);
  struct pollfd events[] = {{signalfd(-1, &term, 0), POLLIN, 0}, {3, POLLIN, 0}};
  printNumber(0);
  poll(events, 2, -1);
  return events[0].revents && printNumber(readClockMs(CLOCK_MONOTONIC));
}

// timestamps: prints the time at startup and at exit.
static int printTimestamps(void) {
  printNumber(readClockMs(CLOCK_MONOTONIC));
  waitForEof(-1);
  return printNumber(readClockMs(CLOCK_MONOTONIC));
}

// storm FORKS PER_SECOND: forks children that each run for 50 ms, at most 500 at once.
static int runForkStorm(long forks, double perSecond) {
  const double startMs = readClockMs(CLOCK_MONOTONIC);
  for (long forked = 0, alive = 0; forked < forks;) {
    while (waitpid(-1, NULL, WNOHANG) > 0) alive--;
    const int isDue = alive < 500 && forked < (readClockMs(CLOCK_MONOTONIC) - startMs) * perSecond / 1e3;
    if (waitForEof(!isDue)) break;
    if (!isDue) continue;
    const pid_t child = fork();
    if (child < 0) return 1;
    if (child == 0) _exit(usleep(50000));
    forked++, alive++;
  }
  while (wait(NULL) > 0) {}
  return 0;
}

// chain DEPTH: creates DEPTH processes, each the parent of the next.
static int createChain(const char* self, int depth) {
  char remainingDepth[16];
  snprintf(remainingDepth, sizeof remainingDepth, "%d", depth - 1);
  if (depth > 1 && fork() == 0) _exit(execl(self, self, "chain", remainingDepth, NULL));
  waitForEof(-1);
  wait(NULL);
  return 0;
}

static void* runIdleThread(void* unused) {
  waitForEof(-1);
  return unused;
}

// threads COUNT
static int startThreads(int count) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 17);
  for (pthread_t thread; --count > 0;) {
    if (pthread_create(&thread, &attributes, runIdleThread, NULL)) return 1;
  }
  return !waitForEof(-1);
}

int main(int argc, char** argv) {
  const char* name = argc > 1 ? argv[1] : "";
  if (argc == 3 && !strcmp(name, "read-all")) return timeReadAll(argv[2]);
  if (argc >= 3 && !strcmp(name, "read-new")) return timeReadNew(argv + 2);
  if (argc == 3 && !strcmp(name, "cpu")) return printCpuTime(atoi(argv[2]));
  if (argc == 2 && !strcmp(name, "await-sigterm")) return awaitSigterm();
  if (argc == 2 && !strcmp(name, "timestamps")) return printTimestamps();
  if (argc == 4 && !strcmp(name, "storm")) return runForkStorm(atol(argv[2]), atof(argv[3]));
  if (argc == 3 && !strcmp(name, "chain")) return createChain(argv[0], atoi(argv[2]));
  if (argc == 3 && !strcmp(name, "threads")) return startThreads(atoi(argv[2]));
  return 2;
}
