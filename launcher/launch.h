// `tbe launch`: starts a job's ranks, and starts them again after a failure.
#pragma once

#include <string>
#include <vector>

#include "launcher/hosts.h"

namespace tbe {

struct LaunchOptions {
  std::string config{};
  std::vector<std::string> overrides{};
  std::string out{};
  std::string init_from{};
  std::string listen{};
  std::string trace{};
  /// `page` is PORT, ADDRESS:PORT or "off". For the page and the metrics, port 0 takes a free port.
  std::string page = "0";
  int metrics_port = 0;

  int ranks = 1;
  int min_ranks = 1;
  std::vector<Host> hosts{};
  /// The most restarts in a row with no new checkpoint. The wait doubles with each restart.
  int max_restarts = 5;
  double backoff_seconds = 1;
  std::string worker{};
  /// The mpirun program, followed by any of the user's arguments for it.
  std::vector<std::string> mpirun{};
};

/// Returns the exit status.
int launch(const LaunchOptions& options);

}  // namespace tbe
