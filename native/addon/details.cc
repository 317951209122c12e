// Reads one kind of detail for a batch of processes. src/process/types.ts declares the result types.
#include <tuple>

#include "addon/binding.h"
#include "core/memory_reads.h"
#include "parse/nul_strings.h"

namespace gleaner::addon {
namespace {

struct Executable {
  std::string path;
  std::string program;
};

Result<Executable> readExecutable(int32_t pid) {
  const auto path = platform::readExecutable(pid);
  if (path) return Executable{*path, path->substr(path->rfind('/') + 1)};
  if (path.error().kind == ReadError::Failed) return path.error();
  const auto name = platform::readShortName(pid);
  return name ? Result<Executable>({"", *name}) : name.error();
}

Result<bool> readIsJob(int32_t pid) {
  const auto process = platform::readProcess(pid);
  return process ? platform::isServiceJob(*process) : process.error();
}

void setProperties(Napi::Object) {}

template <typename Value, typename... Rest>
void setProperties(Napi::Object object, const char* key, const Value& value, const Rest&... rest) {
  object.Set(key, value);
  setProperties(object, rest...);
}

template <typename... KeysAndValues>
Napi::Object createObject(Napi::Env env, const KeysAndValues&... fields) {
  Napi::Object result = Napi::Object::New(env);
  setProperties(result, fields...);
  return result;
}

template <typename ReadAll, typename Convert>
Napi::Value readBatch(Call call, ReadAll readAll, Convert convert) {
  using Results = decltype(readAll({}));
  return runAsync(
      call.Env(), [readAll, processes = toIdentities(call[0])] { return Result<Results>(readAll(processes)); },
      [convert](Napi::Env env, const Results& results) {
        return toArray(env, results, [&](const auto& result) { return toValue(env, result, convert); });
      });
}

template <typename Read, typename Convert>
Napi::Value readPerProcess(Call call, Read read, Convert convert) {
  const auto readAll = [read](const std::vector<Identity>& processes) {
    std::vector<decltype(read(0))> results;
    for (const Identity& process : processes) results.push_back(read(process.pid));
    return results;
  };
  return readBatch(call, readAll, convert);
}

template <typename Convert>
Napi::Value matchBatch(Call call, MemoryRegion region, Convert convert) {
  const auto readAll = [region, matcher = unwrap<Matcher>(call[1])](const std::vector<Identity>& processes) {
    return matchMemory(region, processes, matcher);
  };
  return readBatch(call, readAll, convert);
}

// Reuses the previous object if `key` is equal: adjacent processes often have the same value, and creating an object
// costs as much as the read. Valid for one batch only.
template <typename T, typename Key, typename Convert>
auto memoizeLast(Key key, Convert convert) {
  return [key, convert, last = std::make_shared<std::pair<const T*, Napi::Value>>()](Napi::Env env, const T& value) {
    if (!last->first || key(*last->first) != key(value)) *last = {&value, convert(env, value)};
    return last->second;
  };
}

Napi::Value readExecutableBatch(Call call) {
  return readPerProcess(call, readExecutable, [](Napi::Env env, const Executable& file) {
    return createObject(env, "program", file.program, "path", file.path, "stamp", computeDigest(file.path));
  });
}

Napi::Value readCwdBatch(Call call) {
  const auto key = [](const Cwd& directory) { return std::tie(directory.path, directory.removed); };
  const auto convert = [](Napi::Env env, const Cwd& directory) {
    return createObject(env, "path", directory.path, "removed", directory.removed, "stamp",
                        computeDigest(directory.path));
  };
  return readPerProcess(call, platform::readCwd, memoizeLast<Cwd>(key, convert));
}

Napi::Value readUsageBatch(Call call) {
  return readPerProcess(call, platform::readUsage, [](Napi::Env env, const Usage& usage) {
    return createObject(env, "cpuSeconds", usage.cpuSeconds, "residentBytes", usage.residentBytes);
  });
}

Napi::Value readSocketsBatch(Call call) {
  const auto read = [reader = std::shared_ptr(platform::openSocketReader())](int32_t pid) { return reader->read(pid); };
  return readPerProcess(call, read, [](Napi::Env env, const std::vector<Socket>& items) {
    return toArray(env, items, [&](const Socket& socket) {
      constexpr const char* kProtocols[] = {"tcp", "udp", "unix"};
      return createObject(env, "protocol", kProtocols[socket.protocol], "listening", socket.listening, "named",
                          socket.named, "port", socket.port, "id", socket.id, "peer", socket.peer);
    });
  });
}

Napi::Value readInputBatch(Call call) {
  return readPerProcess(call, platform::readInputChannel,
                        [](Napi::Env env, uint64_t id) { return createObject(env, "channel", id); });
}

Napi::Value readStreamsBatch(Call call) {
  return readPerProcess(call, platform::readStreams, [](Napi::Env env, const std::vector<Stream>& items) {
    return toArray(env, items, [&](const Stream& stream) {
      return createObject(env, "fd", stream.fd, "readChannel", stream.readChannel, "writeChannel", stream.writeChannel,
                          "isSocket", stream.isSocket, "unreadBytes", stream.unreadBytes);
    });
  });
}

Napi::Value readIoBatch(Call call) {
  return readPerProcess(call, platform::readIoCounters, [](Napi::Env env, const IoCounters& counters) {
    return createObject(env, "readBytes", counters.readBytes, "writtenBytes", counters.writtenBytes,
                        "writableFileCount", counters.writableFileCount);
  });
}

Napi::Value readSignalsBatch(Call call) {
  return readPerProcess(
      call, platform::readSignalDispositions, [](Napi::Env env, const SignalDispositions& dispositions) {
        return createObject(env, "catchesTerm", dispositions.catchesTerm, "ignoresTerm", dispositions.ignoresTerm,
                            "ignoresInterrupt", dispositions.ignoresInterrupt);
      });
}

Napi::Value readJobBatch(Call call) {
  return readPerProcess(call, readIsJob, [](Napi::Env env, bool isJob) { return createObject(env, "isJob", isJob); });
}

Napi::Value readControlGroupBatch(Call call) {
  return readPerProcess(call, platform::readControlGroup,
                        [](Napi::Env env, const std::string& path) { return createObject(env, "path", path); });
}

Napi::Value readEnvironmentBatch(Call call) {
  return matchBatch(call, MemoryRegion::Environment, [](Napi::Env env, const MatchResult& match) -> Napi::Value {
    // Saves an object for most processes: few environments contain any of the keys.
    if (match.ids.empty() && match.digests.empty()) return env.Null();
    return createObject(env, "ids", toArray(env, match.ids), "digests", toArray(env, match.digests));
  });
}

Napi::Value readArgumentsBatch(Call call) {
  const auto key = [](const MatchResult& match) { return std::tie(match.matches, match.taskWorktree); };
  const auto convert = [](Napi::Env env, const MatchResult& match) {
    return createObject(env, "matches", toArray(env, match.matches), "taskWorktree", match.taskWorktree);
  };
  return matchBatch(call, MemoryRegion::Arguments, memoizeLast<MatchResult>(key, convert));
}

// Returns the matcher, or the error message of the first invalid pattern.
Napi::Value createMatcher(Call call) {
  auto matcher = std::make_shared<Matcher>(toStrings(call[0]), toStrings(call[1]));
  for (const std::string& pattern : toStrings(call[2])) {
    const std::string message = matcher->addPattern(pattern);
    if (!message.empty()) return Napi::String::New(call.Env(), message);
  }
  return wrap(call.Env(), matcher);
}

Napi::Value getDigest(Call call) { return Napi::Number::New(call.Env(), computeDigest(toString(call[0]))); }

}  // namespace

void exportDetails(Napi::Object exports) {
  const Napi::Object details = Napi::Object::New(exports.Env());
  defineFunction(details, "executable", readExecutableBatch);
  defineFunction(details, "cwd", readCwdBatch);
  defineFunction(details, "usage", readUsageBatch);
  defineFunction(details, "sockets", readSocketsBatch);
  defineFunction(details, "input", readInputBatch);
  defineFunction(details, "streams", readStreamsBatch);
  defineFunction(details, "io", readIoBatch);
  defineFunction(details, "signals", readSignalsBatch);
  defineFunction(details, "job", readJobBatch);
  defineFunction(details, "controlGroup", readControlGroupBatch);
  defineFunction(details, "environment", readEnvironmentBatch);
  defineFunction(details, "arguments", readArgumentsBatch);
  exports.Set("details", details);
  defineFunction(exports, "createMatcher", createMatcher);
  defineFunction(exports, "computeDigest", getDigest);
}

}  // namespace gleaner::addon
