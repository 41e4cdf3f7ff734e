// Gives a running job a command.
#pragma once

#include <filesystem>
#include <optional>

#include "job/control/messages.h"

namespace tbe {

/// None if no job is running there. Throws CommunicationError if one is, and gives no answer in
/// time.
std::optional<Answer> ask_job(const std::filesystem::path& run, const Order& order,
                              double timeout_seconds);

}  // namespace tbe
