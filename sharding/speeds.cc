#include "sharding/speeds.h"

#include <algorithm>

namespace tbe {
namespace {

// A DGX H100: a copy's speed in HBM, one direction of NVLink, and a 400 Gb/s port for each GPU.
// The last two figures are estimates.
constexpr HardwareConfig kH100 = {.preset = HardwarePreset::kH100,
                                  .ranks_per_host = 8,
                                  .memory_bandwidth = 3'000'000'000'000,
                                  .link_bandwidth = 450'000'000'000,
                                  .network_bandwidth = 50'000'000'000,
                                  .latency_seconds = 30e-6,
                                  .flops = 45e12};
// PCIe 5, to the host's memory.
constexpr double kGpuOffloadBandwidth = 50e9;
// A GPU's step takes this long however small its batch.
constexpr double kGpuLaunchSeconds = 200e-6;

// Cores of a server, with 10 Gb/s Ethernet for each rank.
HardwareConfig cpu_preset(int threads) {
  return {.preset = HardwarePreset::kCpu,
          .memory_bandwidth = std::min(threads, 16) * int64_t{12'000'000'000},
          .link_bandwidth = 4'000'000'000,
          .network_bandwidth = 1'250'000'000,
          .latency_seconds = 30e-6,
          .flops = threads * 50e9};
}

HardwareConfig resolved(HardwareConfig given, const Cluster& cluster) {
  const bool h100 = given.preset == HardwarePreset::kH100 ||
                    (given.preset == HardwarePreset::kAuto && cluster.on_gpus);
  const HardwareConfig preset = h100 ? kH100 : cpu_preset(cluster.threads);
  const auto fill = [](auto& value, auto otherwise) { value = value > 0 ? value : otherwise; };
  given.preset = preset.preset;
  fill(given.ranks_per_host, std::ranges::count(cluster.hosts, 0));
  fill(given.ranks_per_host, h100 ? preset.ranks_per_host : cluster.ranks);
  given.ranks_per_host = std::min<int64_t>(given.ranks_per_host, cluster.ranks);
  fill(given.memory_bandwidth, preset.memory_bandwidth);
  fill(given.link_bandwidth, preset.link_bandwidth);
  fill(given.network_bandwidth, preset.network_bandwidth);
  fill(given.latency_seconds, preset.latency_seconds);
  fill(given.flops, preset.flops);
  return given;
}

}  // namespace

Cluster with_hosts(const Config& config, Cluster cluster) {
  if (config.hardware.ranks_per_host == 0 && !cluster.hosts.empty()) return cluster;
  const auto together = static_cast<int>(resolved(config.hardware, cluster).ranks_per_host);
  cluster.hosts.resize(cluster.ranks);
  for (int rank = 0; rank < cluster.ranks; ++rank) cluster.hosts[rank] = rank - rank % together;
  return cluster;
}

Speeds::Speeds(const Config& config, const Cluster& cluster)
    : hardware_(resolved(config.hardware, cluster)),
      per_byte_(1 / static_cast<double>(hardware_.memory_bandwidth)),
      per_offloaded_byte_(cluster.on_gpus ? 1 / kGpuOffloadBandwidth : per_byte_) {
  const auto together = static_cast<double>(hardware_.ranks_per_host);
  const double near = cluster.ranks > 1 ? (together - 1) / (cluster.ranks - 1) : 1;
  // NCCL's rings leave a host through each of its ports once.
  per_reduced_byte_ = on_links(cluster.on_gpus && near < 1 ? LinkBytes{1, 1 / together}
                                                           : LinkBytes{near, 1 - near});

  const DenseCost& dense = cluster.dense;
  // A step exchanges counts, ids, outputs, gradients and, if they are checked, their flag.
  const int exchanges = (config.runtime.check_gradients ? 5 : 4) + dense.exchanges;
  const double flops =
      dense.flops * (hardware_.preset == HardwarePreset::kH100 ? dense.on_tensor_cores : 1);
  fixed_ = {.latency = (cluster.ranks > 1 ? exchanges * hardware_.latency_seconds : 0) +
                       (cluster.on_gpus ? kGpuLaunchSeconds : 0),
            .dense_model = flops / hardware_.flops + dense.traffic * per_byte_,
            .dense_exchange = dense.sent * per_reduced_byte_};
}

// The two kinds of link work at the same time.
double Speeds::on_links(LinkBytes bytes) const {
  return std::max(bytes.near / static_cast<double>(hardware_.link_bandwidth),
                  bytes.far / static_cast<double>(hardware_.network_bandwidth));
}

// An owner receives as many bytes of gradients as it has served.
double Speeds::exchange_seconds(const Load& load) const {
  return std::max(on_links(load.sent), on_links(load.served * 2)) +
         load.reduced * per_reduced_byte_;
}

StepTime Speeds::predict(std::span<const Load> loads, int further_exchanges) const {
  StepTime time = fixed_;
  time.latency += further_exchanges * hardware_.latency_seconds;
  for (const Load& load : loads) {
    time.memory = std::max(time.memory, load.traffic * per_byte_);
    time.slower_tier = std::max(time.slower_tier, load.offload_traffic * per_offloaded_byte_);
    time.exchange = std::max(time.exchange, exchange_seconds(load));
  }
  return time;
}

}  // namespace tbe
