// Gives a running job a command.
#pragma once

#include <filesystem>
#include <optional>

#include "job/control/messages.h"

namespace tbe {

/// Returns nullopt if no job is running in `run`. Throws CommunicationError if a job is running and
/// gives no answer in time.
std::optional<Answer> ask_job(const std::filesystem::path& run, const Order& order,
                              double timeout_seconds);

}  // namespace tbe
