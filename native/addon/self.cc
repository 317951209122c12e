// Bindings for system information, and for operations on this process.
#include <errno.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "addon/binding.h"
#include "core/wrapper.h"

namespace gleaner::addon {
namespace {

Napi::Value readSystemInfo(Call call) {
  return toValue(call.Env(), platform::readSystemInfo(), [](Napi::Env env, const SystemInfo& system) {
    Napi::Object object = Napi::Object::New(env);
    object.Set("bootId", system.bootId);
    object.Set("pidNamespace", system.pidNamespace);
    object.Set("startUnitsPerSecond", system.startUnitsPerSecond);
    object.Set("pinsSignals", system.hasRaceFreeSignals);
    object.Set("followsPids", system.hasIncrementalScan);
    return object;
  });
}

Napi::Value readPeer(Call call) {
  return toValue(call.Env(), platform::readPeer(toInt(call[0])), [](Napi::Env env, const Peer& peer) {
    Napi::Object object = Napi::Object::New(env);
    object.Set("pid", peer.pid);
    object.Set("uid", peer.uid);
    object.Set("sharesPidNamespace", peer.sharesPidNamespace);
    return object;
  });
}

// Returns true if the lock was acquired, and false if it is held through another open file.
Napi::Value tryLock(Call call) {
  const bool locked = flock(toInt(call[0]), LOCK_EX | LOCK_NB) == 0;
  if (!locked && errno != EWOULDBLOCK) return toValue(call.Env(), ReadError{ReadError::Failed, "ENOLCK"});
  return Napi::Boolean::New(call.Env(), locked);
}

double getChildrenCpuMs() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  const auto toMilliseconds = [](const timeval& time) { return time.tv_sec * 1e3 + time.tv_usec / 1e3; };
  return toMilliseconds(usage.ru_utime) + toMilliseconds(usage.ru_stime);
}

template <auto read>
Napi::Value callReturningValue(Call call) {
  return Napi::Value::From(call.Env(), read());
}

template <auto function>
Napi::Value callReturningVoid(Call) {
  function();
  return {};
}

Napi::Value traceSignals(Call call) {
  wrapper::traceSignals(toInt(call[0]), toInts(call[1]));
  return {};
}

Napi::Value getGroupSigtermSender(Call call) { return Napi::Number::New(call.Env(), wrapper::getGroupSigtermSender()); }

Napi::Value wasSentByTerminal(Call call) {
  return Napi::Boolean::New(call.Env(), wrapper::wasSentByTerminal(toInt(call[0])));
}

Napi::Value raiseWithDefaultAction(Call call) {
  wrapper::raiseWithDefaultAction(toInt(call[0]));
  return {};
}

Napi::Value exitImmediately(Call call) { _exit(toInt(call[0])); }

}  // namespace

void exportSelf(Napi::Object exports) {
  defineFunction(exports, "readSystemInfo", readSystemInfo);
  defineFunction(exports, "getKernelTime", callReturningValue<platform::getKernelTime>);
  defineFunction(exports, "readPeer", readPeer);
  defineFunction(exports, "tryLock", tryLock);
  defineFunction(exports, "getChildrenCpuMs", callReturningValue<getChildrenCpuMs>);
  defineFunction(exports, "becomeSubreaper", callReturningValue<platform::becomeSubreaper>);
  defineFunction(exports, "clearInheritedCloseOnExec", callReturningVoid<platform::clearInheritedCloseOnExec>);
  defineFunction(exports, "traceSignals", traceSignals);
  defineFunction(exports, "getGroupSigtermSender", getGroupSigtermSender);
  defineFunction(exports, "wasSentByTerminal", wasSentByTerminal);
  defineFunction(exports, "getChildFatalSignal", callReturningValue<wrapper::getChildFatalSignal>);
  defineFunction(exports, "takeChildStop", callReturningValue<wrapper::takeChildStop>);
  defineFunction(exports, "reapZombies", callReturningValue<wrapper::reapZombies>);
  defineFunction(exports, "hasReapedZombies", callReturningValue<wrapper::hasReapedZombies>);
  defineFunction(exports, "raiseWithDefaultAction", raiseWithDefaultAction);
  defineFunction(exports, "exitImmediately", exitImmediately);
}

}  // namespace gleaner::addon
