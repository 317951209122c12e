// macOS does not flag a removed cwd: it returns the old path, an empty path or an error.
#include <sys/stat.h>

#include "darwin/bounded_cache.h"
#include "darwin/kernel.h"

namespace gleaner::platform {

using namespace darwin;

namespace {

struct Directory {
  std::string path;
  uint32_t device = 0;
  uint64_t inode = 0;
  uint64_t readTime = 0;
};

// A directory recreated at the same path counts as removed. One that cannot be accessed counts as present.
bool isRemoved(const Directory& directory) {
  struct stat status {};
  if (stat(directory.path.c_str(), &status) != 0) return errno == ENOENT || errno == ENOTDIR;
  return static_cast<uint32_t>(status.st_dev) != directory.device || status.st_ino != directory.inode;
}

// By pid. Never destroyed: our threads may outlive main().
auto& cwdCache = *new BoundedCache<Directory>;

Result<Cwd> findRemovedCwd(int32_t pid, std::optional<uint64_t> inode) {
  const auto row = readRow(pid);
  if (!row) return row.error();
  const auto cached = cwdCache.find(pid);
  // An entry cached before this process started belongs to an earlier process with the same `pid`.
  const bool isSameDirectory =
      cached && cached->readTime >= toIdentity(*row).start && inode.value_or(cached->inode) == cached->inode;
  if (isSameDirectory && isRemoved(*cached)) return Cwd{cached->path, true};
  return ReadError{ReadError::Hidden, "ENOENT"};
}

}  // namespace

Result<Cwd> readCwd(int32_t pid) {
  proc_vnodepathinfo pathInfo{};
  if (const int error = fetchInfo(pid, PROC_PIDVNODEPATHINFO, 0, pathInfo)) {
    return error == ENOENT ? findRemovedCwd(pid, std::nullopt) : toProcessError(pid, error);
  }
  const vinfo_stat& stats = pathInfo.pvi_cdir.vip_vi.vi_stat;
  const Directory directory{fieldToString(pathInfo.pvi_cdir.vip_path), stats.vst_dev, stats.vst_ino, getKernelTime()};
  if (directory.path.empty()) return findRemovedCwd(pid, directory.inode);
  cwdCache.set(pid, directory);
  return Cwd{directory.path, isRemoved(directory)};
}

}  // namespace gleaner::platform
