#include <cstdlib>

#include "linux/procfs.h"

namespace gleaner::platform {
namespace {

// The cgroup path for `controllers` in `lines`, the content of /proc/<pid>/cgroup.
std::string findGroup(const std::string& lines, const std::string& controllers) {
  const size_t field = lines.find(":" + controllers + ":/");
  if (field == lines.npos) return {};
  const size_t path = field + controllers.size() + 2;
  return lines.substr(path, lines.find('\n', path) - path);
}

Result<std::string> readGroups(int32_t pid) {
  auto lines = procfs::readFile(procfs::Path(pid, "cgroup"));
  // A kernel without cgroups has no such file.
  return lines.isNotFound() && procfs::readStat(pid) ? std::string() : lines;
}

}  // namespace

Result<std::string> readControlGroup(int32_t pid) {
  const auto lines = readGroups(pid);
  return lines ? Result<std::string>(findGroup(*lines, "")) : lines.error();
}

// systemd gives each service a group of its own, in which the main process is the oldest.
Result<bool> isServiceJob(const Process& process) {
  const auto lines = readGroups(process.pid);
  if (!lines) return lines.error();
  const std::string legacy = findGroup(*lines, "name=systemd");
  const std::string group = legacy.empty() ? findGroup(*lines, "") : legacy;
  constexpr std::string_view kService = ".service";
  if (group.size() < kService.size() || group.substr(group.size() - kService.size()) != kService) return false;
  // A service manager starts jobs outside its own cgroup. A container's init shares its cgroup with its orphans.
  const auto parentLines = readGroups(process.ppid);
  if (parentLines && *parentLines == *lines) return false;

  const std::string mount = legacy.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/systemd";
  const auto members = procfs::readFile((mount + group + "/cgroup.procs").c_str());
  if (!members) return true;
  char* rest = nullptr;
  for (const char* position = members->c_str(); *position; position = rest + 1) {
    const auto member = readProcess(static_cast<int32_t>(strtol(position, &rest, 10)));
    if (member && member->start < process.start) return false;
    if (!*rest) break;
  }
  return true;
}

}  // namespace gleaner::platform
