// What the step counts. Kernels count in device memory, from where a copy follows the work that is
// queued, so no one waits for it.
#pragma once

#include <memory>
#include <vector>

#include "runtime/device/context.h"
#include "runtime/step/gradient_check.h"
#include "runtime/step/routing.h"
#include "runtime/tables/key_store.h"

namespace tbe {

class StepMetrics {
 public:
  /// All but the plan must outlive it.
  StepMetrics(Context& context, const Config& config, const Plan& plan, const TableStore& tables,
              const KeyStore& keys, const GradientCheck& gradient_check);

  void count_lookups(const Routing& routing);
  void count_samples(const Routing& routing);
  void count_step() { steps_.Increment(); }

  /// Publishes what has arrived, and asks for more. On a CPU, that arrives at once.
  void poll();
  /// Waits for the device, and publishes everything.
  void publish_all();
  /// The benchmark of the metrics' cost uses this. It also switches the context's timer.
  void set_on(bool on);
  bool is_on() const { return on_; }

 private:
  struct Keys {
    Keys(Registry& metrics, const std::string& table, const KeyShard& its_shard);
    void publish(const KeyTally& tally) const;

    const KeyShard* shard;
    Gauge* held;
    Gauge* main_bytes;
    Gauge* offloaded_bytes;
    Counter* made;
    Counter* evicted;
    Counter* expired;
    Counter* dropped;
    Counter* missed;
  };

  /// Null where this rank has no shard, or no cache.
  struct Table {
    Counter* bad_ids = nullptr;
    Counter* lookups = nullptr;
    Counter* updated_rows = nullptr;
    Counter* hits = nullptr;
    Counter* misses = nullptr;
    Counter* evictions = nullptr;
    std::optional<Keys> keys{};
  };

  void add_table(const TableConfig& table, const TablePlan& plan, const Shard& shard,
                 const KeyShard* keys);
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
