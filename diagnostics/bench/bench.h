// Times one stage of training alone.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "config/job.h"
#include "diagnostics/bench/workload.h"
#include "tbe/communicator.h"

namespace tbe {

using BenchResult = nlohmann::ordered_json;
using BenchResults = std::vector<BenchResult>;

/// The heading for all results that share this one's hardware and settings.
std::string heading_of(const BenchResult& result, const std::string& hardware);
std::string lines_of(const BenchResult& result);

struct BenchOptions {
  std::vector<Shape> shapes;
  /// Each shape runs with each placement. "mixed" alternates offloaded and resident tables.
  std::vector<std::string> placements = {"resident"};
  OptimizerConfig optimizer = {.type = OptimizerType::kRowwiseAdagrad};
  RuntimeConfig runtime;
  CacheConfig cache{};
  HardwareConfig hardware{};
  /// Only the model stage uses these two. The layers are the DLRM paper's for Criteo Kaggle.
  ModelConfig model = {.bottom = {512, 256, 64}, .top = {512, 256}};
  bool pipeline = true;
  /// The ids, sharding, precision and rounding of every table. A key table starts with a key for
  /// each of the shape's rows, which are its limit if it `evicts`.
  TableConfig table{};
  bool evicts = false;
  /// The share of a batch's ids that are replaced by keys which have never come before.
  double new_keys = 0;
  int64_t warmup = 5;
  int64_t steps = 30;
  /// Gives every id a per-sample weight.
  bool weights = false;
  bool json = false;
  /// Measures what the metrics add to a step, instead of its phases.
  bool metrics_cost = false;
  /// Prints the warnings of start-up.
  bool warns = true;
  /// Replays CUDA graphs whose capacity is exactly one batch.
  bool graph = false;
  /// If set, a folder that gets each shape's inputs and outputs, for another program to take the
  /// same steps: NAME.indices and NAME.offsets of all batches (int64), NAME.gradient, and the first
  /// batch's output in NAME.before and NAME.after the steps (float32). For one rank only.
  std::string record{};
  /// The folder in which checkpoints are timed. If it is empty, a temporary folder is used.
  std::string folder{};
};

/// Times the embedding step. All five benchmarks are collective, and rank 0 prints the results.
BenchResults bench(const BenchOptions& options, const std::shared_ptr<Communicator>& communicator);
/// Times whole training steps, with a DLRM on 13 dense columns that plain SGD trains.
BenchResults bench_model(const BenchOptions& options,
                         const std::shared_ptr<Communicator>& communicator);
/// Times saving and loading, beside plain writes and reads of as many bytes, `steps` times each.
BenchResults bench_checkpoints(const BenchOptions& options,
                               const std::shared_ptr<Communicator>& communicator);
/// Times the counting pass, and then one epoch of batches. `own_ranks` above 1 makes so many ranks
/// of this process's threads. They sleep while they wait, so the CPU time is that of reading alone.
BenchResults bench_reader(const Job& job, bool json, int own_ranks,
                          const std::shared_ptr<Communicator>& communicator);
/// Times the step of each job's dense optimizer, on a gradient that is computed once.
BenchResults bench_optimizers(const std::vector<Job>& jobs, const BenchOptions& options,
                              const std::shared_ptr<Communicator>& communicator);

/// A job with the MLPs of MLPerf's DLRM, and with no data.
Job mlperf_model();

}  // namespace tbe
