#include "darwin/kernel.h"

#include <dlfcn.h>
#include <unistd.h>

#include "errno_name.h"

namespace gleaner::darwin {

ReadError toSystemError(int error) { return {ReadError::Failed, getErrnoName(error)}; }

bool mayInspect(uint32_t uid) { return geteuid() == 0 || geteuid() == uid; }

ReadError toProcessError(int32_t pid, int error) {
  const auto row = readRow(pid);
  if (!row) return row.error();
  if (row->kp_proc.p_stat == SZOMB || (row->kp_proc.p_flag & P_WEXIT)) return kNotFound;
  const bool isDenied = error == EPERM || error == EACCES || (row->kp_proc.p_flag & P_SYSTEM) ||
                        (error == EINVAL && !mayInspect(row->kp_eproc.e_ucred.cr_uid));
  return isDenied ? ReadError{ReadError::Hidden, "EPERM"} : toSystemError(error);
}

AuditTokenSignalFunction getAuditTokenSignalFunction() {
  // The SDK declares it for every release, but a direct call would keep the addon from loading on an older one.
  static const AuditTokenSignalFunction function = []() -> AuditTokenSignalFunction {
    UniqueIds ids{};
    // The flavor is private, so a later release may drop it.
    if (fetchInfo(getpid(), kUniqueIdsFlavor, 0, ids) == EINVAL) return nullptr;
    return reinterpret_cast<AuditTokenSignalFunction>(dlsym(RTLD_DEFAULT, "proc_signal_with_audittoken"));
  }();
  return function;
}

}  // namespace gleaner::darwin
