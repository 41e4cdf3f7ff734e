// Serves a rank's metrics, if the settings give a port.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "monitoring/http_server.h"
#include "monitoring/registry.h"
#include "runtime/device/resources.h"
#include "tbe/config.h"

namespace tbe {

/// Null without a port. The registry must outlive it. Throws ConfigError.
std::unique_ptr<HttpServer> serve_metrics(const MonitoringConfig& config, const Registry& registry,
                                          const std::vector<HostView>& hosts, int rank);

}  // namespace tbe
