// Random settings and batches, and the check of the step against the reference on them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tbe/communicator.h"
#include "tbe/config.h"

namespace tbe {

/// Collective. Draws tables, a plan, an optimizer and some steps from `seed`, and compares every
/// output, weight and state with the reference. Returns what differed first on this rank, or "".
/// Of `runtime`, it draws `bad_ids` itself.
std::string check_scenario(uint64_t seed, const RuntimeConfig& runtime,
                           const std::shared_ptr<Communicator>& communicator);

}  // namespace tbe
