// What the benchmarks share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "diagnostics/bench/bench.h"
#include "runtime/step/engine.h"

namespace tbe {

Config config_of(const Shape& shape, const std::string& placement, const BenchOptions& options);

/// Returns a warning for each flag that has no effect with any of the placements.
std::vector<std::string> idle_flags(const BenchOptions& options);

/// The settings with which a result starts.
BenchResult settings_of(const char* stage, const Shape& shape, const BenchOptions& options,
                        const Context& context);
/// The bytes that all ranks sent in a step, with the plan's predicted bytes and time.
BenchResult sent_and_predicted(const Plan& plan, double sent_bytes);

/// The bytes that this rank has sent so far.
double bytes_sent(Context& context);
/// A line of /proc/self/status, such as "RssAnon:", in bytes.
double process_memory(const std::string& name);
double median(std::vector<double> values);
inline double median_ms(const std::vector<double>& seconds) { return 1e3 * median(seconds); }
double max_over_ranks(Peers& peers, double value);
/// Waits for the device's queued work, and then for the other ranks.
void synchronize(Context& context);

/// Collective. `take_step` queues a step on the next batch. The effort grows with `rounds`.
BenchResult cost_of_metrics(Engine& engine, const std::function<void()>& take_step, int64_t rounds);

}  // namespace tbe
