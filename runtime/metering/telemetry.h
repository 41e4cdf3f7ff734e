// A rank's metrics, what feeds them, and the server that exports them.
#pragma once

#include <memory>

#include "monitoring/http_server.h"
#include "runtime/metering/phase_timer.h"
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

/// Counts the bytes and the time of another communicator. Calls that are only queued need the
/// `timer`. The others go by the host's clock. The registry and the timer must outlive the last
/// call.
std::shared_ptr<Communicator> metered(std::shared_ptr<Communicator> inner, Registry& registry,
                                      PhaseTimer* timer = nullptr);

}  // namespace tbe
