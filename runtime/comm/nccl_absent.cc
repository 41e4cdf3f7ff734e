// Stands in for nccl_communicator.cc in a build without NCCL's header.

#include "runtime/comm/nccl_communicator.h"
#include "tbe/error.h"

namespace tbe {

std::string nccl_problem() { return "this build was made without NCCL"; }

std::shared_ptr<NcclCommunicator> nccl_communicator(Peers& /*peers*/, Device& /*device*/,
                                                    const NcclOptions& /*options*/) {
  throw ConfigError(nccl_problem());
}

}  // namespace tbe
