// Bindings for signals, the orphan scan and exit watches.
#include "core/signals.h"

#include "addon/binding.h"
#include "core/exit_watcher.h"
#include "core/orphan_scan.h"

namespace gleaner::addon {
namespace {

Napi::Value sendSignals(Call call) {
  const auto numbers = call[0].As<Napi::Float64Array>();
  std::vector<Target> targets;
  for (size_t index = 0; index + 3 < numbers.ElementLength(); index += 4) {
    const auto getField = [&](size_t offset) { return static_cast<uint64_t>(numbers[index + offset]); };
    targets.push_back({{static_cast<int32_t>(numbers[index]), getField(1)}, getField(2), getField(3)});
  }
  const auto send = [targets, signal = static_cast<Signal>(toInt(call[1]))] {
    std::vector<uint8_t> outcomes;
    for (const Target& target : targets) outcomes.push_back(static_cast<uint8_t>(signalTarget(target, signal)));
    return Result(std::move(outcomes));
  };
  return runAsync(call.Env(), send, [](Napi::Env env, const std::vector<uint8_t>& outcomes) {
    return Napi::Buffer<uint8_t>::Copy(env, outcomes.data(), outcomes.size());
  });
}

Napi::Value startOrphanScan(Call call) {
  const auto options = call[2].As<Napi::Object>();
  OrphanFilter filter;
  filter.matcher = unwrap<Matcher>(call[1]);
  filter.minStart = toUnsigned(options.Get("startedSince"));
  filter.ids = toStrings(options.Get("ids"));
  filter.subreaperPid = toInt(options.Get("container"));
  filter.controlGroup = toString(options.Get("controlGroup"));
  filter.directory = toString(options.Get("directory"));
  filter.subreapers = toInts(options.Get("subreapers"));
  filter.ancestors = toInts(options.Get("ancestors"));
  filter.testRoot = toString(options.Get("testRoot"));
  filter.suspend = options.Get("suspend").ToBoolean();
  // The scan takes ownership of `cursor`, because a blocked scan thread may use it indefinitely.
  return runAsync(
      call.Env(),
      [cursor = std::move(unwrap<platform::TableCursor>(call[0])), filter] {
        return Result(cursor ? scanNewOrphans(cursor, filter) : OrphanScanResult{});
      },
      [](Napi::Env env, const OrphanScanResult& result) {
        Napi::Object object = Napi::Object::New(env);
        object.Set("found", fromIdentities(env, result.found));
        object.Set("settled", result.isQuiescent);
        return object;
      });
}

// Owned by the JavaScript thread. The watcher's thread has only a weak pointer, which it passes to each task.
struct ExitSubscription {
  std::shared_ptr<ExitWatcher> watcher;
  Napi::FunctionReference listener;
  ~ExitSubscription() {
    if (watcher) watcher->close();
  }
};

Napi::Value openExitWatcher(Call call) {
  const auto subscription = std::make_shared<ExitSubscription>();
  const auto queue = JsThreadQueue::getInstance(call.Env());
  auto watcher = ExitWatcher::open([queue, weak = std::weak_ptr(subscription)](std::vector<uint64_t> tokens) {
    queue->post([weak, tokens](Napi::Env env) {
      if (const auto current = weak.lock()) current->listener.Call({toArray(env, tokens)});
    });
  });
  if (!watcher) return toValue(call.Env(), watcher.error());
  subscription->watcher = *watcher;
  subscription->listener = Napi::Persistent(call[0].As<Napi::Function>());
  queue->ref(call.Env());
  return wrap(call.Env(), subscription);
}

Napi::Value watchExit(Call call) {
  const bool running =
      unwrap<ExitSubscription>(call[0])->watcher->add({toInt(call[1]), toUnsigned(call[2])}, toUnsigned(call[3]));
  return Napi::Boolean::New(call.Env(), running);
}

Napi::Value unwatchExit(Call call) {
  unwrap<ExitSubscription>(call[0])->watcher->remove(toUnsigned(call[1]));
  return {};
}

Napi::Value closeExitWatcher(Call call) {
  unwrap<ExitSubscription>(call[0]).reset();
  JsThreadQueue::getInstance(call.Env())->unref(call.Env());
  return {};
}

}  // namespace

void exportSignals(Napi::Object exports) {
  defineFunction(exports, "sendSignals", sendSignals);
  defineFunction(exports, "scanNewOrphans", startOrphanScan);
  defineFunction(exports, "openExitWatcher", openExitWatcher);
  defineFunction(exports, "watchExit", watchExit);
  defineFunction(exports, "unwatchExit", unwatchExit);
  defineFunction(exports, "closeExitWatcher", closeExitWatcher);
}

}  // namespace gleaner::addon
