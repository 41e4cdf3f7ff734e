// What the command-line programs share: their messages and their exit status.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace tbe {

class OutputFile;

/// Writes to standard output at once. A failure stops no work: the two calls below report it.
void say(std::string_view text);
/// Whether the reader of standard output has gone, as `head` does.
bool is_output_closed();
/// Call this at the end of a program. Throws SystemError if some of its output was lost.
void check_output();

/// Like `say`, but writes to standard error if the file is standard output itself.
void tell_of_output(const OutputFile& file, std::string_view text);
void warn(const std::vector<std::string>& warnings);
void report(const std::exception& failure);
std::string message_of(const std::exception& failure);

/// Returns 2 for bad usage, a bad job file, bad data or a plan that cannot fit, and otherwise 1.
int exit_status(const std::exception& failure);

}  // namespace tbe
