#include "addon/binding.h"

#include <dlfcn.h>

namespace gleaner::addon {

std::shared_ptr<JsThreadQueue> JsThreadQueue::getInstance(Napi::Env env) {
  using Handle = std::shared_ptr<JsThreadQueue>;
  if (const auto* existing = env.GetInstanceData<Handle>()) return *existing;

  const auto runTask = [](napi_env jsEnv, napi_value, void*, void* data) {
    const std::unique_ptr<Task> task(static_cast<Task*>(data));
    if (jsEnv) (*task)(jsEnv);
  };
  const auto finalize = [](napi_env, void* data, void*) {
    const std::unique_ptr<Handle> handle(static_cast<Handle*>(data));
    std::lock_guard lock((*handle)->mutex_);
    (*handle)->function_ = nullptr;
  };
  const auto queue = std::make_shared<JsThreadQueue>();
  napi_create_threadsafe_function(env, nullptr, nullptr, Napi::String::New(env, "gleaner"), 0, 1, new Handle(queue),
                                  finalize, nullptr, runTask, &queue->function_);
  if (queue->function_) napi_unref_threadsafe_function(env, queue->function_);
  env.SetInstanceData(new Handle(queue));
  return queue;
}

void JsThreadQueue::post(Task task) {
  auto ownedTask = std::make_unique<Task>(std::move(task));
  std::lock_guard lock(mutex_);
  if (function_ && napi_call_threadsafe_function(function_, ownedTask.get(), napi_tsfn_nonblocking) == napi_ok) {
    (void)ownedTask.release();
  } else {
    function_ = nullptr;
  }
}

void JsThreadQueue::ref(Napi::Env env) {
  std::lock_guard lock(mutex_);
  if (refCount_++ == 0 && function_) napi_ref_threadsafe_function(env, function_);
}

void JsThreadQueue::unref(Napi::Env env) {
  std::lock_guard lock(mutex_);
  if (--refCount_ == 0 && function_) napi_unref_threadsafe_function(env, function_);
}

Napi::Value toValue(Napi::Env env, ReadError error) {
  constexpr const char* kKinds[] = {"gone", "hidden", "stuck", "failed"};
  Napi::Object object = Napi::Object::New(env);
  object.Set("fault", kKinds[error.kind]);
  object.Set("code", error.code);
  return object;
}

template <typename T>
static std::vector<T> toVector(Napi::Value value, T (*convert)(Napi::Value)) {
  const auto array = value.As<Napi::Array>();
  std::vector<T> items;
  for (uint32_t index = 0, length = array.Length(); index < length; index++) items.push_back(convert(array.Get(index)));
  return items;
}

std::vector<std::string> toStrings(Napi::Value array) { return toVector(array, toString); }

std::vector<int32_t> toInts(Napi::Value array) { return toVector(array, toInt); }

std::vector<Identity> toIdentities(Napi::Value pairs) {
  const auto numbers = pairs.As<Napi::Float64Array>();
  std::vector<Identity> identities;
  for (size_t offset = 0; offset + 1 < numbers.ElementLength(); offset += 2) {
    identities.push_back({static_cast<int32_t>(numbers[offset]), static_cast<uint64_t>(numbers[offset + 1])});
  }
  return identities;
}

Napi::Value fromIdentities(Napi::Env env, const std::vector<Identity>& identities) {
  auto numbers = Napi::Float64Array::New(env, identities.size() * 2);
  if (double* out = numbers.Data()) {
    for (const Identity& identity : identities) {
      *out++ = identity.pid;
      *out++ = identity.start;
    }
  }
  return numbers;
}

static Napi::Object initialize(Napi::Env, Napi::Object exports) {
  // Node unloads an addon when the worker thread that loaded it exits, but our threads may still be running its code.
  Dl_info self;
  if (dladdr(reinterpret_cast<void*>(&initialize), &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NODELETE);
  exportTable(exports);
  exportConnections(exports);
  exportDetails(exports);
  exportSignals(exports);
  exportSelf(exports);
  return exports;
}

NODE_API_MODULE(gleaner, initialize)

}  // namespace gleaner::addon
