// Times one stage of training alone.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "config/job.h"
#include "diagnostics/bench/report.h"
#include "diagnostics/bench/workload.h"
#include "tbe/communicator.h"

namespace tbe {

struct BenchOptions {
  std::vector<Shape> shapes;
  /// Each shape runs with each. "mixed" has resident and offloaded tables in turn.
  std::vector<std::string> placements = {"resident"};
  OptimizerConfig optimizer = {.type = OptimizerType::kRowwiseAdagrad};
  RuntimeConfig runtime;
  CacheConfig cache{};
  HardwareConfig hardware{};
  /// These two are of the model stage. The layers are those of the DLRM paper for Criteo Kaggle.
  ModelConfig model = {.bottom = {512, 256, 64}, .top = {512, 256}};
  bool pipeline = true;
  /// The sharding, precision and rounding of every table.
  TableConfig table{};
  int64_t warmup = 5;
  int64_t steps = 30;
  /// Gives every id a per-sample weight.
  bool weights = false;
  bool json = false;
  /// Measures what the metrics add to a step, instead of its phases.
  bool metrics_cost = false;
  /// Shows what start-up found amiss.
  bool warns = true;
  /// Replays CUDA graphs that just fit a batch.
  bool graph = false;
  /// If set, a folder that gets each shape's inputs and outputs, for another program to take the
  /// same steps: NAME.indices and NAME.offsets of all batches (int64), NAME.gradient, and the first
  /// batch's output in NAME.before and NAME.after the steps (float32). For one rank only.
  std::string record{};
  /// Where checkpoints are timed. Empty takes a temporary folder.
  std::string folder{};
};

/// Collective. Rank 0 prints the results.
BenchResults bench(const BenchOptions& options, const std::shared_ptr<Communicator>& communicator);
/// The same for whole training steps, with a DLRM on 13 dense columns that plain SGD trains.
BenchResults bench_model(const BenchOptions& options,
                         const std::shared_ptr<Communicator>& communicator);
/// The same for saving and loading, beside plain writes and reads of as many bytes. Each of its
/// `steps` is one of each.
BenchResults bench_checkpoints(const BenchOptions& options,
                               const std::shared_ptr<Communicator>& communicator);
/// The same for the counting pass, and then one epoch of batches.
BenchResults bench_reader(const Job& job, bool json,
                          const std::shared_ptr<Communicator>& communicator);
/// The same for the step of each job's dense optimizer, on a gradient that is computed once.
BenchResults bench_optimizers(const std::vector<Job>& jobs, const BenchOptions& options,
                              const std::shared_ptr<Communicator>& communicator);

/// A job with the MLPs of MLPerf's DLRM, and with no data.
Job mlperf_model();

}  // namespace tbe
