#include "launcher/servers.h"

#include <fmt/format.h>

#include <charconv>

#include "base/text.h"
#include "monitoring/families.h"
#include "tbe/error.h"
#include "tbe/version.h"

namespace tbe {
namespace {

// Reads PORT or ADDRESS:PORT. An IPv6 address may be in brackets.
HttpServer::Options parse_endpoint(const std::string& text) {
  const size_t colon = text.rfind(':');
  HttpServer::Options options{
      .address = colon == std::string::npos ? "127.0.0.1" : text.substr(0, colon), .routes = {}};
  std::erase_if(options.address, [](char c) { return c == '[' || c == ']'; });
  const char* const end = text.data() + text.size();
  uint16_t port = 0;
  const auto [stop, error] = std::from_chars(text.data() + (colon + 1), end, port);
  if (error != std::errc() || stop != end)
    throw ConfigError(quote(text) + " is not PORT, ADDRESS:PORT or off");
  options.port = port;
  return options;
}

// The metrics are made anew for each scrape, so that no series outlives its rank.
std::string metrics_of(const Coordinator& coordinator) {
  const Coordinator::Health health = coordinator.health();
  Registry metrics;
  metrics.series(families::kBuild, {{"version", version()}}).Set(1);
  metrics.series(families::kRestarts).Increment(health.restarts);
  metrics.series(families::kRanks).Set(health.ranks);
  metrics.series(families::kRanksAlive).Set(static_cast<double>(health.heartbeat_ages.size()));
  for (const auto& [rank, seconds] : health.heartbeat_ages)
    metrics.series(families::kHeartbeatAge, {{"rank", std::to_string(rank)}}).Set(seconds);
  return metrics.text();
}

template <class Make>
std::unique_ptr<HttpServer> open(const char* settings, const Make& make_options) {
  try {
    return std::make_unique<HttpServer>(make_options());
  } catch (const ConfigError& error) {
    throw ConfigError(fmt::format("{}: {}", settings, error.what()));
  }
}

}  // namespace

Servers::Servers(const LaunchOptions& options, const MonitoringConfig& monitoring,
                 Coordinator& coordinator)
    : page_(options.out) {
  if (options.page != "off") {
    page_server_ = open("--page", [&] {
      HttpServer::Options server = parse_endpoint(options.page);
      server.routes = {
          {"/", {"text/html; charset=utf-8", [&] { return page_.html(coordinator.status()); }}},
          {"/data.json", {"application/json", [&] { return page_.data(coordinator.status()); }}}};
      return server;
    });
  }
  if (monitoring.port == 0) {
    if (options.metrics_port != 0) throw ConfigError("--metrics-port needs monitoring.port too");
    return;
  }
  metrics_server_ = open("monitoring.address and --metrics-port", [&] {
    return HttpServer::Options{
        monitoring.address,
        options.metrics_port,
        {{"/metrics", metrics_route([&] { return metrics_of(coordinator); })}}};
  });
  coordinator.list_launcher(list_as_target(*metrics_server_, options.out));
}

std::string Servers::page_url() const {
  return page_server_ ? "http://" + page_server_->endpoint() + "/" : "";
}

}  // namespace tbe
