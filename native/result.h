#pragma once

#include <utility>
#include <variant>

namespace gleaner {

// Why a read failed. Only `NotFound` says anything about the state of the process.
struct ReadError {
  enum Kind {
    NotFound,  // the process has exited
    Hidden,    // permanently unreadable: another user's or non-dumpable process, an Apple binary's environment
    TimedOut,  // the read is still blocked
    Failed,    // any other error; a retry may succeed
  };
  Kind kind;
  const char* code;  // an errno name in static storage; the numbers differ between systems
};

inline constexpr ReadError kNotFound{ReadError::NotFound, "ESRCH"};

template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : content_(std::move(value)) {}
  Result(ReadError error) : content_(error) {}

  explicit operator bool() const { return content_.index() == 0; }
  T& operator*() { return *std::get_if<0>(&content_); }
  const T& operator*() const { return *std::get_if<0>(&content_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  ReadError error() const { return *std::get_if<1>(&content_); }
  bool isNotFound() const { return !*this && error().kind == ReadError::NotFound; }

 private:
  std::variant<T, ReadError> content_;
};

}  // namespace gleaner
