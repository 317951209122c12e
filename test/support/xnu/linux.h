// The Linux queries of the fake macOS kernel, in types that have the same layout on both systems.
// The rest comes from the Linux back end, which this build compiles under another namespace.
#pragma once

#include <optional>

#include "platform.h"

namespace xnu {

// A setting is a file in $SB_TEST_ROOT/xnu by which a test configures the kernel. README.md lists them.
std::optional<std::string> readSetting(const std::string& name);
void writeSetting(const std::string& name, const std::string& text);

std::string readProcFile(int pid, const char* name);

struct FileStatus {
  uint32_t device = 0;
  uint64_t inode = 0;
  bool isAccessDenied = false;
};
std::optional<FileStatus> statPath(const std::string& path);

struct Descriptor {
  enum Kind { File, Pipe, Socket };
  int number = 0;
  Kind kind = File;
  uint64_t inode = 0;
  uint32_t mode = 0;
  bool canRead = false;
  bool canWrite = false;
};
std::vector<Descriptor> listDescriptors(int pid);
std::optional<Descriptor> readDescriptor(int pid, int number);

struct InternetSocket {
  bool isTcp = false;
  bool isListening = false;
  bool isCloseWait = false;
  // An IPv4 address is in the last word.
  uint32_t local[4] = {};
  uint32_t foreign[4] = {};
  bool isIpv4 = false;
  unsigned localPort = 0;
  unsigned foreignPort = 0;
};
std::optional<InternetSocket> findInternetSocket(uint64_t inode);

bool isHungUp(int socket);

}  // namespace xnu
