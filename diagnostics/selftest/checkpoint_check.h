// A backend's rows on their way into a checkpoint and out of one.
#pragma once

#include <string>

#include "tbe/config.h"

namespace tbe {

/// On this rank alone, in a temporary folder: the CPU saves, the backend loads and saves, and the
/// CPU loads. Returns where rows differ, or "".
std::string check_checkpoints(const RuntimeConfig& runtime);

}  // namespace tbe
