// Backend memory between ranks by way of host memory, for where NCCL cannot go.
#pragma once

#include <functional>
#include <memory>

#include "kernels/backend.h"

namespace tbe {

/// `wait` blocks until a stream is done. A call has finished when it returns. `host` and `backend`
/// must outlive the result.
std::shared_ptr<Communicator> staged_communicator(Communicator& host, Backend& backend,
                                                  std::function<void(Stream)> wait);

}  // namespace tbe
