// Helpers for the JavaScript bindings. Only src/process calls the bindings, and it validates their arguments.
#pragma once

#include <napi.h>

#include <mutex>

#include "core/threads.h"
#include "platform.h"

namespace gleaner::addon {

using Call = const Napi::CallbackInfo&;

// Runs tasks from our threads on one JavaScript thread, and discards them once that thread has exited.
class JsThreadQueue {
 public:
  using Task = std::function<void(Napi::Env)>;

  static std::shared_ptr<JsThreadQueue> getInstance(Napi::Env env);

  void post(Task task);
  // The event loop stays alive between `ref` and `unref`. Call both on the JavaScript thread.
  void ref(Napi::Env env);
  void unref(Napi::Env env);

 private:
  std::mutex mutex_;
  napi_threadsafe_function function_ = nullptr;
  size_t refCount_ = 0;
};

Napi::Value toValue(Napi::Env env, ReadError error);

// The value of `result` passed through `convert`, or its error.
template <typename T, typename Convert>
Napi::Value toValue(Napi::Env env, const Result<T>& result, Convert convert) {
  return result ? Napi::Value(convert(env, *result)) : toValue(env, result.error());
}

// Runs `work` on a pool thread. Returns a promise of its Result, passed through `convert`.
template <typename Work, typename Convert>
Napi::Value runAsync(Napi::Env env, Work work, Convert convert) {
  const auto deferred = Napi::Promise::Deferred::New(env);
  const auto queue = JsThreadQueue::getInstance(env);
  const bool started = runDetached([=]() mutable {
    const auto result = std::make_shared<decltype(work())>(work());
    queue->post([=](Napi::Env jsEnv) {
      queue->unref(jsEnv);
      deferred.Resolve(toValue(jsEnv, *result, convert));
    });
  });
  if (started) {
    queue->ref(env);
  } else {
    deferred.Resolve(toValue(env, ReadError{ReadError::Failed, "EAGAIN"}));
  }
  return deferred.Promise();
}

template <typename T>
Napi::Value wrap(Napi::Env env, std::shared_ptr<T> object) {
  using Handle = std::shared_ptr<T>;
  return Napi::External<Handle>::New(env, new Handle(std::move(object)),
                                     [](Napi::Env, Handle* handle) { delete handle; });
}

// Resetting the returned pointer frees the object without waiting for the garbage collector.
template <typename T>
std::shared_ptr<T>& unwrap(Napi::Value value) {
  return *value.As<Napi::External<std::shared_ptr<T>>>().Data();
}

template <typename Items, typename Convert>
Napi::Array toArray(Napi::Env env, const Items& items, Convert convert) {
  Napi::Array array = Napi::Array::New(env, items.size());
  uint32_t index = 0;
  for (const auto& item : items) array.Set(index++, convert(item));
  return array;
}

template <typename Items>
Napi::Array toArray(Napi::Env env, const Items& items) {
  return toArray(env, items, [&](const auto& item) { return Napi::Value::From(env, item); });
}

inline int32_t toInt(Napi::Value value) { return value.As<Napi::Number>().Int32Value(); }
inline uint64_t toUnsigned(Napi::Value value) { return value.As<Napi::Number>().Int64Value(); }
inline std::string toString(Napi::Value value) { return value.As<Napi::String>().Utf8Value(); }
std::vector<std::string> toStrings(Napi::Value array);
std::vector<int32_t> toInts(Napi::Value array);

// Identities are encoded as a Float64Array of pid, start, pid, start…
std::vector<Identity> toIdentities(Napi::Value pairs);
Napi::Value fromIdentities(Napi::Env env, const std::vector<Identity>& identities);

inline void defineFunction(Napi::Object exports, const char* name, Napi::Value (*function)(Call)) {
  exports.Set(name, Napi::Function::New(exports.Env(), function, name));
}

void exportTable(Napi::Object exports);
void exportConnections(Napi::Object exports);
void exportDetails(Napi::Object exports);
void exportSignals(Napi::Object exports);
void exportSelf(Napi::Object exports);

}  // namespace gleaner::addon
