#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

namespace gleaner::darwin {

// A thread-safe map of bounded size that evicts the least recently set entries.
template <typename Value>
class BoundedCache {
 public:
  void set(uint64_t key, Value value) {
    const std::lock_guard lock(mutex_);
    if (newer_.size() == kGenerationSize) older_ = std::exchange(newer_, {});
    newer_[key] = std::move(value);
  }

  std::optional<Value> find(uint64_t key) {
    const std::lock_guard lock(mutex_);
    for (const auto* generation : {&newer_, &older_}) {
      if (const auto found = generation->find(key); found != generation->end()) return found->second;
    }
    return std::nullopt;
  }

 private:
  static constexpr size_t kGenerationSize = 8192;
  std::mutex mutex_;
  std::unordered_map<uint64_t, Value> newer_, older_;
};

}  // namespace gleaner::darwin
