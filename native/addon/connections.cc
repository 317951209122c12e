// The connection table, for src/process/connections.ts.
#include <chrono>
#include <thread>
#include <unordered_set>

#include "addon/binding.h"

namespace gleaner::addon {
namespace {

using Clock = std::chrono::steady_clock;
using platform::ConnectionTable;

std::vector<uint64_t> toIds(Napi::Value value) {
  const auto ids = value.As<Napi::Float64Array>();
  return {ids.Data(), ids.Data() + ids.ElementLength()};
}

Result<ConnectionTable> pollConnections(const std::vector<uint64_t>& listenerIds, const std::vector<uint64_t>& knownIds,
                                        int timeoutMs) {
  const std::unordered_set<uint64_t> known(knownIds.begin(), knownIds.end());
  for (const auto deadline = Clock::now() + std::chrono::milliseconds(timeoutMs);;) {
    const auto startTime = Clock::now();
    auto table = platform::readConnections(listenerIds);
    if (!table || Clock::now() >= deadline) return table;
    for (const auto& connection : table->connections) {
      if (!known.count(connection.id)) return table;
    }
    // Polls at a 50% duty cycle, since a client such as redis-cli is connected for only a few hundred microseconds.
    std::this_thread::sleep_for(Clock::now() - startTime);
  }
}

Napi::Value readConnections(Call call) {
  const auto poll = [listenerIds = toIds(call[0]), knownIds = toIds(call[1]),
                     timeoutMs = call[2].As<Napi::Number>().Int32Value()] {
    return pollConnections(listenerIds, knownIds, timeoutMs);
  };
  return runAsync(call.Env(), poll, [](Napi::Env env, const ConnectionTable& table) {
    Napi::Object result = Napi::Object::New(env);
    result.Set("listenerIds", toArray(env, table.listenerIds));
    result.Set("connections", toArray(env, table.connections, [&](const ConnectionTable::Connection& connection) {
                 Napi::Object entry = Napi::Object::New(env);
                 entry.Set("listenerId", connection.listenerId);
                 entry.Set("id", connection.id);
                 return entry;
               }));
    return result;
  });
}

}  // namespace

void exportConnections(Napi::Object exports) { defineFunction(exports, "readConnections", readConnections); }

}  // namespace gleaner::addon
