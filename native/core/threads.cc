#include "core/threads.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

namespace gleaner {
namespace {

// Longer than the longest tick interval, so that ticks start no threads: an overloaded system may have no free pid.
constexpr std::chrono::seconds kIdleTimeout{45};
// Jobs wake idle threads in rotation, so without this limit infrequent jobs would keep every thread from timing out.
constexpr size_t kMaxIdleThreads = 8;
constexpr size_t kStackBytes = 1 << 20;

struct Pool {
  std::mutex mutex;
  std::condition_variable jobAvailable;
  std::deque<std::function<void()>> jobs;
  size_t idleCount = 0;
};

// Never destroyed: its threads may outlive main().
Pool& pool = *new Pool;

void* runWorker(void*) {
  std::unique_lock lock(pool.mutex);
  while (pool.jobAvailable.wait_for(lock, kIdleTimeout, [] { return !pool.jobs.empty(); })) {
    std::function<void()> job = std::move(pool.jobs.front());
    pool.jobs.pop_front();
    pool.idleCount--;
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    if (pool.idleCount >= pool.jobs.size() + kMaxIdleThreads) return nullptr;
    pool.idleCount++;
  }
  pool.idleCount--;
  return nullptr;
}

bool startThread() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  // The thread inherits this mask, so no signal interrupts its reads.
  sigset_t allSignals, previousMask;
  sigfillset(&allSignals);
  pthread_sigmask(SIG_SETMASK, &allSignals, &previousMask);
  pthread_t thread;
  const bool started = pthread_create(&thread, &attributes, runWorker, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &previousMask, nullptr);
  pthread_attr_destroy(&attributes);
  return started;
}

}  // namespace

bool runDetached(std::function<void()> job) {
  {
    std::lock_guard lock(pool.mutex);
    if (pool.idleCount <= pool.jobs.size()) {
      if (!startThread()) return false;
      pool.idleCount++;
    }
    pool.jobs.push_back(std::move(job));
  }
  pool.jobAvailable.notify_one();
  return true;
}

void parallelFor(size_t count, const std::function<void(size_t)>& visit) {
  constexpr size_t kChunkSize = 64;
  constexpr size_t kMinItemsPerThread = 400;
  static const size_t kMaxThreads = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, 4);
  struct Progress {
    std::atomic<size_t> nextIndex{0};
    size_t completedCount = 0;
    std::mutex mutex;
    std::condition_variable finished;
  };
  const auto progress = std::make_shared<Progress>();
  // A thread that starts after `parallelFor` has returned finds no chunk, and so never uses the dangling `visit`.
  const auto processChunks = [progress, count, &visit] {
    for (size_t first; (first = progress->nextIndex.fetch_add(kChunkSize)) < count;) {
      const size_t end = std::min(count, first + kChunkSize);
      for (size_t index = first; index < end; index++) visit(index);
      std::lock_guard lock(progress->mutex);
      if ((progress->completedCount += end - first) == count) progress->finished.notify_one();
    }
  };
  for (size_t threadCount = 1; threadCount < kMaxThreads && threadCount * kMinItemsPerThread < count; threadCount++)
    runDetached(processChunks);
  processChunks();
  std::unique_lock lock(progress->mutex);
  progress->finished.wait(lock, [&] { return progress->completedCount == count; });
}

}  // namespace gleaner
