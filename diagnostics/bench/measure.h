// What the benchmarks share.
#pragma once

#include <string>
#include <vector>

#include "diagnostics/bench/bench.h"
#include "runtime/device/context.h"

namespace tbe {

Config config_of(const Shape& shape, const std::string& placement, const BenchOptions& options);

/// Warnings of the flags that have no effect with any of the placements.
std::vector<std::string> idle_flags(const BenchOptions& options);

/// The start of a result.
BenchResult settings_of(const char* stage, const Shape& shape, const BenchOptions& options,
                        const Context& context);
/// What all ranks sent in a step, and what the plan expected of it.
BenchResult beside_prediction(const Plan& plan, double sent_bytes);

/// By this rank so far.
double bytes_sent(Context& context);
/// A line of /proc/self/status, such as "RssAnon:", in bytes.
double memory_figure(const std::string& name);
double median(std::vector<double> values);
double most_of_ranks(Peers& peers, double value);

}  // namespace tbe
