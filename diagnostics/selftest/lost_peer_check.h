// What becomes of a step whose peer dies or freezes just before its exchange.
#pragma once

#include <memory>
#include <string>

#include "tbe/communicator.h"
#include "tbe/config.h"

namespace tbe {

/// Collective. The last rank sends itself the signal. The others must get an error in time and, on
/// a GPU, their own stream must go on without any call of the library. Returns what was wrong, or
/// "".
std::string check_lost_peer(const RuntimeConfig& runtime, int signal,
                            const std::shared_ptr<Communicator>& communicator);

}  // namespace tbe
