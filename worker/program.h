// What the command-line programs share: their version, their messages and their exit status.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "tbe/version.h"

namespace tbe {

/// To standard output, at once.
void say(std::string_view text);
void warn(const std::vector<std::string>& warnings);
void report(const std::exception& failure);
std::string message_of(const std::exception& failure);

/// 2 for bad usage, a bad job file, bad data or a plan that cannot fit, and 1 for all else.
int exit_status(const std::exception& failure);

}  // namespace tbe
