// What the metrics add to a step, with a scrape each second.
#pragma once

#include <functional>

#include "diagnostics/bench/report.h"
#include "runtime/step/engine.h"

namespace tbe {

/// Collective. `take_step` queues a step on the next batch. The effort grows with `rounds`.
BenchResult cost_of_metrics(Engine& step, const std::function<void()>& take_step, int64_t rounds);

}  // namespace tbe
