// A rank's metrics, and the server that exports them.
#pragma once

#include <memory>

#include "kernels/device.h"
#include "monitoring/http_server.h"
#include "monitoring/registry.h"
#include "tbe/config.h"

namespace tbe {

struct Telemetry {
  explicit Telemetry(int rank) : metrics({{"rank", std::to_string(rank)}}) {}

  /// Starts the exporter, if the settings give a port. Throws ConfigError.
  void serve(const MonitoringConfig& config, int64_t local_rank);
  /// Sets the metrics that tell what the job runs on.
  void describe(const Config& config, const Device& device, int ranks);

  Registry metrics;
  std::unique_ptr<HttpServer> exporter;
};

}  // namespace tbe
