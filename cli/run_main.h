// The `main` of both programs.
#pragma once

#include <csignal>
#include <exception>

#include "base/console.h"

namespace tbe {

/// Returns the exit status. An exception, or output that was lost, becomes one error message.
inline int run_main(int (*run)(int, char**), int argc, char** argv) {
  // A write past ulimit -f then fails like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = run(argc, argv);
    if (status == 0) check_output();
    return status;
  } catch (const std::exception& failure) {
    report(failure);
    return exit_status(failure);
  }
}

}  // namespace tbe
