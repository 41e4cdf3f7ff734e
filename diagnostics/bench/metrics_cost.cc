// Measures what the metrics add to a step, with a scrape each second.

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "diagnostics/bench/measure.h"
#include "worker/stopwatch.h"

namespace tbe {
namespace {

// Returns the size of the response in bytes.
int64_t scrape(const HttpServer& server) {
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const timeval timeout{HttpServer::kConnectionSeconds, 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(descriptor, SOL_SOCKET, option, &timeout, sizeof(timeout));
  const sockaddr_in address{AF_INET, htons(server.port()), {htonl(INADDR_LOOPBACK)}, {}};
  constexpr std::string_view kRequest = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";
  int64_t bytes = 0;
  if (connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
      send(descriptor, kRequest.data(), kRequest.size(), MSG_NOSIGNAL) > 0) {
    std::array<char, 1 << 16> part{};
    for (ssize_t got = 0; (got = recv(descriptor, part.data(), part.size(), 0)) > 0;) bytes += got;
  }
  close(descriptor);
  if (bytes == 0) throw SystemError("the benchmark cannot scrape its own metrics");
  return bytes;
}

}  // namespace

// The cost is far below the noise, so it shows only over many pairs of short turns with metrics on
// and off. A GPU times few of its steps, so there a turn must be long enough to include some.
BenchResult cost_of_metrics(Engine& engine, const std::function<void()>& take_step,
                            int64_t rounds) {
  Context& context = engine.context();
  const bool on_gpu = context.device().gpu() >= 0;
  const int64_t turn_steps = on_gpu ? 512 : 1;
  const auto time_turn = [&](bool metered) {
    engine.metrics().set_on(metered);
    Stopwatch watch;
    for (int64_t i = 0; i < turn_steps; ++i) take_step();
    context.exchange().drain();
    if (metered) context.timer().end_round();
    return watch.lap() / static_cast<double>(turn_steps);
  };
  std::vector<double> bare;
  std::vector<double> added;
  for (int64_t pair = 0; pair < rounds * (on_gpu ? 1 : 64); ++pair) {
    std::array<double, 2> seconds{};
    for (const int64_t turn : {pair % 2, 1 - pair % 2}) seconds[turn] = time_turn(turn == 1);
    bare.push_back(seconds[0]);
    added.push_back(seconds[1] / seconds[0] - 1);
  }
  engine.metrics().set_on(true);

  const HttpServer server(
      {"127.0.0.1", 0, {{"/metrics", metrics_route([&] { return context.metrics().text(); })}}});
  std::vector<double> scrapes;
  int64_t bytes = 0;
  for (int64_t i = 0; i < rounds; ++i) {
    take_step();
    Stopwatch watch;
    bytes = scrape(server);
    scrapes.push_back(watch.lap());
  }

  // With 95% confidence, the true median of n values lies within sqrt(n) places of the middle.
  std::ranges::sort(added);
  const auto reach = static_cast<size_t>(std::sqrt(added.size()));
  const double high = added[std::min(added.size() - 1, added.size() / 2 + reach)];
  // A scrape counts as though the step stood still for it.
  return {{"step_ms", median_ms(bare)},     {"counting_share", median(added)},
          {"counting_share_at_most", high}, {"scrape_ms", median_ms(scrapes)},
          {"scrape_bytes", bytes},          {"share", median(added) + median(scrapes)}};
}

}  // namespace tbe
