#include "base/console.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/output.h"
#include "tbe/error.h"

namespace tbe {

namespace {

std::atomic<int> output_error = 0;

}  // namespace

void say(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size() || std::fflush(stdout) != 0)
    output_error = errno;
}

bool is_output_closed() { return output_error == EPIPE; }

void check_output() {
  if (output_error == 0) return;
  throw SystemError("cannot write to standard output: " +
                    std::generic_category().message(output_error));
}

void tell_of_output(const OutputFile& file, std::string_view text) {
  if (!file.is_standard_output()) return say(text);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings)
    std::fprintf(stderr, "warning: %s\n", warning.c_str());
}

void report(const std::exception& failure) {
  std::fprintf(stderr, "error: %s\n", message_of(failure).c_str());
}

std::string message_of(const std::exception& failure) {
  return dynamic_cast<const std::bad_alloc*>(&failure) != nullptr ? "out of memory"
                                                                  : failure.what();
}

int exit_status(const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  const ErrorKind kind = error == nullptr ? ErrorKind::kSystem : error->kind();
  return kind == ErrorKind::kConfig || kind == ErrorKind::kInput || kind == ErrorKind::kPlan ? 2
                                                                                             : 1;
}

}  // namespace tbe
