#include "linux.h"

#include <dirent.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// Apple's errno, separate from glibc's so that the fake's own calls do not overwrite it.
extern "C" int* xnu___error() {
  static thread_local int error;
  return &error;
}

namespace xnu {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;
File open(const std::string& path, const char* mode) { return {fopen(path.c_str(), mode), fclose}; }

std::optional<std::string> readFile(const std::string& path) {
  const File file = open(path, "re");
  if (!file) return std::nullopt;
  std::string content;
  char chunk[4096];
  while (const size_t length = fread(chunk, 1, sizeof chunk, file.get())) content.append(chunk, length);
  return content;
}

std::string getSettingPath(const std::string& name) {
  const char* root = getenv("SB_TEST_ROOT");
  return std::string(root ? root : "/nonexistent") + "/xnu/" + name;
}

std::string getProcPath(int pid, const std::string& name) { return "/proc/" + std::to_string(pid) + "/" + name; }

void readAddress(const char* hex, uint32_t (&words)[4]) {
  const size_t count = strlen(hex) / 8;
  for (size_t index = 0; index < count; index++) sscanf(hex + index * 8, "%8x", &words[4 - count + index]);
}

}  // namespace

std::optional<std::string> readSetting(const std::string& name) { return readFile(getSettingPath(name)); }

void writeSetting(const std::string& name, const std::string& text) {
  if (const File file = open(getSettingPath(name), "we")) fputs(text.c_str(), file.get());
}

std::string readProcFile(int pid, const char* name) { return readFile(getProcPath(pid, name)).value_or(""); }

std::optional<FileStatus> statPath(const std::string& path) {
  struct stat stats;
  if (stat(path.c_str(), &stats) == 0) return FileStatus{static_cast<uint32_t>(stats.st_dev), stats.st_ino, false};
  return errno == EACCES ? std::optional(FileStatus{0, 0, true}) : std::nullopt;
}

std::optional<Descriptor> readDescriptor(int pid, int number) {
  struct stat stats;
  if (stat(getProcPath(pid, "fd/" + std::to_string(number)).c_str(), &stats) != 0) return std::nullopt;
  const auto kind = S_ISSOCK(stats.st_mode)   ? Descriptor::Socket
                    : S_ISFIFO(stats.st_mode) ? Descriptor::Pipe
                                              : Descriptor::File;
  struct stat link {};
  lstat(getProcPath(pid, "fd/" + std::to_string(number)).c_str(), &link);
  return Descriptor{
      number, kind, stats.st_ino, stats.st_mode, (link.st_mode & S_IRUSR) != 0, (link.st_mode & S_IWUSR) != 0};
}

std::vector<Descriptor> listDescriptors(int pid) {
  std::vector<Descriptor> descriptors;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(getProcPath(pid, "fd").c_str()), closedir);
  while (const dirent* entry = directory ? readdir(directory.get()) : nullptr) {
    if (entry->d_name[0] == '.') continue;
    if (const auto descriptor = readDescriptor(pid, atoi(entry->d_name))) descriptors.push_back(*descriptor);
  }
  return descriptors;
}

std::optional<InternetSocket> findInternetSocket(uint64_t inode) {
  for (const std::string table : {"tcp", "tcp6", "udp", "udp6"}) {
    const File file = open("/proc/net/" + table, "re");
    for (char line[512]; file && fgets(line, sizeof line, file.get());) {
      InternetSocket socket;
      char local[33], foreign[33];
      unsigned state;
      uint64_t rowInode;
      const int fields = sscanf(line, "%*d: %32[0-9A-F]:%x %32[0-9A-F]:%x %x %*s %*s %*s %*s %*s %lu", local,
                                &socket.localPort, foreign, &socket.foreignPort, &state, &rowInode);
      if (fields != 6 || rowInode != inode) continue;
      readAddress(local, socket.local);
      readAddress(foreign, socket.foreign);
      socket.isTcp = table[0] == 't';
      socket.isListening = socket.isTcp && state == 10;
      socket.isCloseWait = socket.isTcp && state == 8;
      socket.isIpv4 = table.back() != '6' || socket.local[2] == htonl(0xffff);
      return socket;
    }
  }
  return std::nullopt;
}

bool isHungUp(int socket) {
  pollfd request{socket, 0, 0};
  return poll(&request, 1, 0) > 0 && (request.revents & POLLHUP);
}

}  // namespace xnu
