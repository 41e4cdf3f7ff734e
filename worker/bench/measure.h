// What the benchmarks share.
#pragma once

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "runtime/comm/peers.h"
#include "worker/bench/bench.h"

namespace tbe {

Config config_of(const Shape& shape, const std::string& placement, const BenchOptions& options);

/// A line of /proc/self/status, such as "RssAnon:", in bytes.
inline double memory_figure(const std::string& name) {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == name) status >> kibibytes;
  }
  return 1024 * kibibytes;
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

inline double most_of_ranks(Peers& peers, double value) {
  std::vector<double> all(peers.size());
  all[peers.rank()] = value;
  peers.sum(all);
  return std::ranges::max(all);
}

}  // namespace tbe
