#include "worker/program.h"

#include <cstdio>

#include "tbe/error.h"

namespace tbe {

void say(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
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
