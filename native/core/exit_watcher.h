#pragma once

#include <map>
#include <mutex>

#include "platform.h"

namespace gleaner {

// Reports process exits, from kernel events or, for a process that the kernel cannot watch, by polling.
class ExitWatcher {
 public:
  using Listener = std::function<void(std::vector<uint64_t> tokens)>;

  // `listener` is called on the watcher's thread.
  static Result<std::shared_ptr<ExitWatcher>> open(Listener listener);

  // Returns false and adds no watch if `identity` has already exited.
  bool add(Identity identity, uint64_t token);
  void remove(uint64_t token);
  void close();

 private:
  struct Watch {
    Identity identity;
    bool isPolled;
  };

  void run(const Listener& listener);

  std::unique_ptr<platform::ExitQueue> queue_;
  std::mutex mutex_;
  std::map<uint64_t, Watch> watches_;
  bool closed_ = false;
};

}  // namespace gleaner
