// What a run adds to the library's metrics, and how it tells where they are served.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "job/status.h"
#include "runtime/device/context.h"

namespace tbe {

class RunMetrics {
 public:
  explicit RunMetrics(Context& context);

  /// It is called when training begins. The status may be that of a checkpoint.
  void begin(const Status& status, int64_t last_step);
  void set_step(int64_t step) { step_.Set(static_cast<double>(step)); }
  void set_paused(bool paused);
  void set_dense_rate(double rate);
  void show(const Status& status);
  void show(const Evaluation& evaluation);
  void show_save(int64_t step, double standstill);
  void set_last_step(int64_t step);
  /// Says whether the waits for peers since the last call were part of training.
  void lap(bool trained);

  /// Collective. In rank 0, the ranks' addresses as groups for Prometheus's file discovery.
  nlohmann::json gather_targets(const std::filesystem::path& run);
  /// Collective. In rank 0, the text of `ranks.json`.
  std::string gather_totals();

 private:
  Context& context_;
  Registry& metrics_;
  Gauge& step_;
  const Counter& peer_wait_;
  double wait_at_lap_ = 0;
  double training_wait_ = 0;
};

}  // namespace tbe
