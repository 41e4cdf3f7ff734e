#include "runtime/metering/telemetry.h"

#include <fmt/format.h>

#include "config/names.h"
#include "monitoring/families.h"
#include "tbe/error.h"
#include "tbe/version.h"

namespace tbe {

void Telemetry::describe(const Config& config, const Device& device, int ranks) {
  metrics.series(families::kBuild, {{"version", version()}}).Set(1);
  const Labels job = {{"backend", device.name()},
                      {"simd", device.simd()},
                      {"threads", std::to_string(device.threads())},
                      {"world_size", std::to_string(ranks)},
                      {"optimizer", name_of(config.optimizer.type)}};
  metrics.series(families::kJob, job).Set(1);
}

void Telemetry::serve(const MonitoringConfig& config, int64_t local_rank) {
  if (config.port == 0) return;
  const int64_t port = config.port + local_rank;
  if (port > UINT16_MAX) {
    throw ConfigError(
        fmt::format("monitoring.port plus the rank's number on its host is {}, above 65535", port));
  }
  try {
    exporter = std::make_unique<HttpServer>(
        HttpServer::Options{config.address,
                            static_cast<int>(port),
                            {{"/metrics", metrics_route([this] { return metrics.text(); })}}});
  } catch (const ConfigError& error) {
    throw ConfigError(fmt::format(
        "the metrics cannot be served: {}. Change monitoring.port or monitoring.address; the ranks "
        "of a host take ports {} and up",
        error.what(), config.port));
  }
}

}  // namespace tbe
