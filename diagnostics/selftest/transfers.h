// Whether device memory travels whole, and how fast.
#pragma once

#include <cstddef>
#include <string>

#include "runtime/device/context.h"

namespace tbe {

/// Collective. Tries an uneven all-to-all and an all-reduce, and returns what was wrong here, or
/// "". `to_self` says that `exchange` also moves a rank's own extent.
std::string check_exchange(Context& context, Communicator& exchange, bool to_self);

/// Collective. Bytes a second, in the best of a few tries.
double copy_bandwidth(Context& context, size_t bytes);
double exchange_bandwidth(Context& context, size_t bytes);

}  // namespace tbe
