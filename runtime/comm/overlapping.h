// Lets the calls of a communicator over host memory go on beside the caller's own work.
#pragma once

#include <memory>

#include "tbe/communicator.h"

namespace tbe {

/// Started calls run on a thread of their own, since MPI moves large messages only inside its
/// calls. `inner` is used from one thread at a time, and in the order of the calls.
std::shared_ptr<Communicator> overlapping(std::shared_ptr<Communicator> inner);

}  // namespace tbe
