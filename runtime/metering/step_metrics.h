// What the step counts. Kernels count in device memory, from where a copy follows the work that is
// queued, so no one waits for it.
#pragma once

#include <memory>
#include <vector>

#include "runtime/device/context.h"
#include "runtime/step/gradient_check.h"
#include "runtime/step/routing.h"
#include "runtime/tables/table_store.h"

namespace tbe {

class StepMetrics {
 public:
  /// All but the plan must outlive it.
  StepMetrics(Context& context, const Config& config, const Plan& plan, const TableStore& tables,
              const GradientCheck& gradient_check);

  void count_lookups(const Routing& routing);
  void count_samples(const Routing& routing);
  void count_step() { steps_.Increment(); }

  /// Publishes what has arrived, and asks for more. On a CPU, that arrives at once.
  void poll();
  /// Waits for the device, and publishes everything.
  void publish_all();
  /// The benchmark of the metrics' cost uses this. It also switches the context's timer.
  void set_on(bool on);

 private:
  /// Null where this rank has no shard, or no cache.
  struct Table {
    Counter* bad_ids = nullptr;
    Counter* lookups = nullptr;
    Counter* updated_rows = nullptr;
    Counter* hits = nullptr;
    Counter* misses = nullptr;
    Counter* evictions = nullptr;
  };

  void add_table(const TableConfig& table, const TablePlan& plan, const Shard& shard);
  void request();
  void publish();

  Context& context_;
  const Config& config_;
  const TableStore& store_;
  const GradientCheck& gradient_check_;
  std::vector<Table> tables_;
  Counter& steps_;
  Counter& samples_;
  Counter& skips_;
  Gauge& learning_rate_;
  Gauge& main_memory_;
  Gauge& offloaded_memory_;

  Buffer<TableTally> tallies_;
  Buffer<SkipFlag> skip_flag_;
  /// Updates, made or skipped, when the copy was queued.
  int64_t attempts_ = 0;
  std::unique_ptr<Event> arrived_;
  bool requested_ = false;
  bool on_ = true;
  PhaseTimer::Clock::time_point next_request_;
};

}  // namespace tbe
