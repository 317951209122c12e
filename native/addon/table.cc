// Bindings for the process table and `TableCursor`.
#include "core/table.h"

#include <algorithm>

#include "addon/binding.h"

namespace gleaner::addon {
namespace {

using platform::TableCursor;

// src/process/table.ts decodes rows.
constexpr size_t kRowLength = 12;

Napi::Value fromRows(Napi::Env env, const std::vector<Process>& rows) {
  auto numbers = Napi::Float64Array::New(env, rows.size() * kRowLength);
  if (double* out = numbers.Data()) {
    for (const Process& row : rows) {
      const double fields[kRowLength] = {
          double(row.pid),   double(row.start),      double(row.ppid),     double(row.pgid),
          double(row.sid),   double(row.uid),        double(row.terminal), double(row.foregroundGroup),
          double(row.state), double(row.awaitsExec), double(row.isKernel), row.cpuSeconds};
      out = std::copy(std::begin(fields), std::end(fields), out);
    }
  }
  return numbers;
}

Napi::Value fromChanges(Napi::Env env, const TableCursor::Changes& changes) {
  if (changes.started.empty() && changes.exited.empty()) return env.Undefined();
  std::vector<Process> started;
  std::vector<Identity> parents;
  for (const auto& [process, parent] : changes.started) {
    started.push_back(process);
    parents.push_back(parent);
  }
  Napi::Object object = Napi::Object::New(env);
  object.Set("born", fromRows(env, started));
  object.Set("parents", fromIdentities(env, parents));
  object.Set("gone", fromIdentities(env, changes.exited));
  return object;
}

Napi::Value readProcess(Call call) {
  return toValue(call.Env(), platform::readProcess(toInt(call[0])),
                 [](Napi::Env env, const Process& process) { return fromRows(env, {process}); });
}

Napi::Value readTable(Call call) { return runAsync(call.Env(), platform::readTable, fromRows); }

Napi::Value readRows(Call call) {
  const auto pids = call[0].As<Napi::Int32Array>();
  return runAsync(
      call.Env(),
      [requestedPids = std::vector(pids.Data(), pids.Data() + pids.ElementLength())] {
        return readProcesses(requestedPids);
      },
      fromRows);
}

Napi::Value searchCwds(Call call) {
  return runAsync(
      call.Env(), [directories = toStrings(call[0])] { return findByCwd(directories); },
      [](Napi::Env env, const CwdSearch& search) {
        Napi::Object object = Napi::Object::New(env);
        object.Set("pids", toArray(env, search.pids));
        object.Set("hidden", search.hiddenCount);
        return object;
      });
}

Napi::Value openTableCursor(Call call) {
  auto cursor = platform::openTableCursor();
  return cursor ? wrap<TableCursor>(call.Env(), std::move(*cursor)) : toValue(call.Env(), cursor.error());
}

Napi::Value closeTableCursor(Call call) {
  unwrap<TableCursor>(call[0]).reset();
  return {};
}

constexpr ReadError kClosed{ReadError::Failed, "EBADF"};

Napi::Value readTableChanges(Call call) {
  if (const auto& cursor = unwrap<TableCursor>(call[0]); cursor && cursor->skipIfCurrent())
    return call.Env().Undefined();
  return runAsync(
      call.Env(), [cursor = unwrap<TableCursor>(call[0])] { return cursor ? cursor->readChanges(true) : kClosed; },
      fromChanges);
}

Napi::Value listStartedSince(Call call) {
  return runAsync(
      call.Env(),
      [cursor = unwrap<TableCursor>(call[0]), start = toUnsigned(call[1])] {
        return cursor ? cursor->listStartedSince(start) : kClosed;
      },
      fromIdentities);
}

}  // namespace

void exportTable(Napi::Object exports) {
  defineFunction(exports, "readProcess", readProcess);
  defineFunction(exports, "readTable", readTable);
  defineFunction(exports, "readRows", readRows);
  defineFunction(exports, "searchCwds", searchCwds);
  defineFunction(exports, "openTableCursor", openTableCursor);
  defineFunction(exports, "closeTableCursor", closeTableCursor);
  defineFunction(exports, "readTableChanges", readTableChanges);
  defineFunction(exports, "listStartedSince", listStartedSince);
}

}  // namespace gleaner::addon
