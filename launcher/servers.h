// The launcher's HTTP servers: the live page and, if the job serves metrics, the launcher's own.
#pragma once

#include <memory>
#include <string>

#include "job/control/coordinator.h"
#include "launcher/launch.h"
#include "launcher/page.h"
#include "monitoring/http_server.h"
#include "tbe/config.h"

namespace tbe {

class Servers {
 public:
  /// The coordinator must outlive the servers. Throws ConfigError.
  Servers(const LaunchOptions& options, const MonitoringConfig& monitoring,
          Coordinator& coordinator);

  /// Empty if there is no page.
  std::string page_url() const;

 private:
  Page page_;
  std::unique_ptr<HttpServer> page_server_;
  std::unique_ptr<HttpServer> metrics_server_;
};

}  // namespace tbe
