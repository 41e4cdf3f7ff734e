// NCCL's functions, loaded when first needed, and what its version and settings promise.
#pragma once

#include <nccl.h>

#include <string>

#include "kernels/cuda/library.h"

namespace tbe {

/// The constructor throws SystemError if the library cannot be loaded.
struct NcclLibrary {
  // NOLINTBEGIN(readability-identifier-naming): the names are NCCL's.
  std::string file = "libnccl.so." + std::to_string(NCCL_MAJOR);
  TBE_LOADED_FUNCTION(file, ncclAllReduce);
  TBE_LOADED_FUNCTION(file, ncclCommAbort);
  TBE_LOADED_FUNCTION(file, ncclCommCount);
  TBE_LOADED_FUNCTION(file, ncclCommDestroy);
  TBE_LOADED_FUNCTION(file, ncclCommFinalize);
  TBE_LOADED_FUNCTION(file, ncclCommGetAsyncError);
  TBE_LOADED_FUNCTION(file, ncclCommInitRankConfig);
  TBE_LOADED_FUNCTION(file, ncclGetErrorString);
  TBE_LOADED_FUNCTION(file, ncclGetUniqueId);
  TBE_LOADED_FUNCTION(file, ncclGetVersion);
  TBE_LOADED_FUNCTION(file, ncclGroupEnd);
  TBE_LOADED_FUNCTION(file, ncclGroupStart);
  TBE_LOADED_FUNCTION(file, ncclRecv);
  TBE_LOADED_FUNCTION(file, ncclSend);
  // NOLINTEND(readability-identifier-naming)

  /// The version of the loaded library, such as "2.28.9".
  std::string version() const;
  bool is_before_2_26() const;
  /// Why NCCL does not run the kernels of all communicators in the order of their calls, or "".
  std::string why_no_launch_order() const;
  std::string explain(ncclResult_t result) const;
};

inline bool is_error(ncclResult_t result) {
  return result != ncclSuccess && result != ncclInProgress;
}

}  // namespace tbe
