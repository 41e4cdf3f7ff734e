// Every key, listed once. Reading, validating, writing and comparing settings all walk this list.
//
// A visitor has `field(key, value, traits)`, `section(key, config, others...)` and
// `tables(key, configs, others...)`, which is for a list of sections that have names. The others
// decide which keys have an effect.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

#include "config/hyperparameters.h"
#include "config/job.h"

namespace tbe {

struct Traits {
  /// Inclusive bounds on a number, or on each number of a list.
  double min = 0;
  double max = std::numeric_limits<float>::max();
  bool required = false;
  /// The key also accepts a size with a unit.
  bool bytes = false;
  /// The value may differ between the ranks of a job.
  bool per_rank = false;
  /// Why the other settings leave this key without effect, or null if it has one.
  const char* unused = nullptr;
};

constexpr Traits kAnyNumber = {.min = -1e300, .max = 1e300};
constexpr int64_t kMaxDim = 1 << 16;
constexpr int64_t kMaxBatchSize = 1 << 30;
constexpr int64_t kMaxPreconditionerDim = 1 << 14;
/// No line of counters may lie in two of a key table's partitions, and lines are numbered in 32
/// bits.
constexpr size_t kLeastCountMemory = size_t{1} << 22;
constexpr size_t kMostCountMemory = size_t{1} << 37;

/// A table's part of a key path: its name or, if it has none, its index.
inline std::string table_key(const auto& table, size_t index) {
  return table.name.empty() ? std::to_string(index) : table.name;
}

inline bool any_placed(const std::vector<TableConfig>& tables, Placement placement) {
  return std::ranges::count(tables, placement, &TableConfig::placement) > 0;
}

inline bool any_keys(const std::vector<TableConfig>& tables) {
  return std::ranges::any_of(tables, &TableConfig::has_keys);
}

inline bool all_resident(const std::vector<TableConfig>& tables) {
  return !any_placed(tables, Placement::kOffloaded) && !any_placed(tables, Placement::kCached);
}

template <class Visitor>
void describe_keys(Visitor& v, TableConfig& c) {
  const auto unless = [&](bool is_used, const char* reason) {
    return !c.has_keys() ? R"(only a table with ids = "key" uses it)" : is_used ? nullptr : reason;
  };
  v.field("min_count", c.min_count, {.min = 1, .max = UINT8_MAX, .unused = unless(true, "")});
  v.field("count_memory", c.count_memory,
          {.min = kLeastCountMemory,
           .max = kMostCountMemory,
           .bytes = true,
           .unused = unless(c.min_count > 1, "min_count is 1")});
  v.field("eviction", c.eviction,
          {.unused = unless(c.rows > 0, "the table has no limit on its rows")});
  v.field("expire_steps", c.expire_steps, {.max = 0x1p30, .unused = unless(true, "")});
}

template <class Visitor>
void describe(Visitor& v, TableConfig& c, const OptimizerConfig& optimizer) {
  v.field("name", c.name, {.required = true});
  v.field("ids", c.ids, {});
  v.field("rows", c.rows,
          {.min = c.has_keys() ? 0.0 : 1.0, .max = 0x1p44, .required = !c.has_keys()});
  v.field("dim", c.dim, {.min = 1, .max = kMaxDim, .required = true});
  v.field("features", c.features, {});
  v.field("pooling", c.pooling, {});
  v.field("padding_id", c.padding_id, {.min = -0x1p63});
  describe_keys(v, c);
  v.field("separator", c.separator, {});
  v.field("sharding", c.sharding, {});
  v.field("precision", c.precision, {});
  v.field("stochastic_rounding", c.stochastic_rounding,
          {.unused = c.precision == Precision::kFp32 ? R"(the precision is "fp32")" : nullptr});
  v.field("placement", c.placement, {});
  v.field("bag_size", c.bag_size, {.max = 1e9});
  v.field("id_skew", c.id_skew, {.max = 10});
  v.field("init_range", c.init_range, {});
  v.field("frozen", c.frozen, {});
  v.field("optimizer", c.optimizer_type, {});
  for (const Hyperparameter& each : kHyperparameters) {
    v.field(each.key, c.optimizer.*each.change,
            {.min = each.min,
             .max = each.max,
             .unused = c.frozen ? "the table is frozen" : each.unused(optimizer, {&c, 1})});
  }
}

template <class Visitor>
void describe_shampoo(Visitor& v, OptimizerConfig& c) {
  const char* const other = c.type == OptimizerType::kShampoo ? nullptr : "only Shampoo uses it";
  v.field("grafting", c.grafting, {.unused = other});
  const bool averages = c.grafting == Grafting::kRmsprop || c.grafting == Grafting::kAdam;
  v.field("grafting_beta2", c.grafting_beta2,
          {.max = 0.9999999, .unused = averages ? other : "this grafting does not use it"});
  v.field("nesterov", c.nesterov, {.unused = c.momentum > 0 ? other : "the momentum is 0"});
  v.field("max_preconditioner_dim", c.max_preconditioner_dim,
          {.min = 1, .max = kMaxPreconditionerDim, .unused = other});
  v.field("preconditioner_eps", c.preconditioner_eps, {.min = 1e-30, .unused = other});
  v.field("precondition_frequency", c.precondition_frequency, {.min = 1, .unused = other});
  v.field("start_preconditioning_step", c.start_preconditioning_step, {.unused = other});
}

template <class Visitor>
void describe(Visitor& v, OptimizerConfig& c, const std::vector<TableConfig>& tables = {}) {
  v.field("type", c.type, {});
  v.field("weight_decay_mode", c.weight_decay_mode, {});
  for (const Hyperparameter& each : kHyperparameters) {
    v.field(each.key, c.*each.value,
            {.min = each.min, .max = each.max, .unused = each.unused(c, tables)});
  }
  v.field("decay_start_step", c.decay_start_step, {.unused = unless_global(c)});
  v.field("decay_untouched", c.decay_untouched, {.unused = unless_global(c)});
  v.field("warmup_steps", c.warmup_steps, {});
  v.field("schedule", c.schedule, {});
  const char* const flat = c.schedule == Schedule::kConstant ? "the schedule is constant" : nullptr;
  v.field("total_steps", c.total_steps, {.unused = flat});
  v.field("end_factor", c.end_factor, {.max = 1, .unused = flat});
  describe_shampoo(v, c);
}

template <class Visitor>
void describe(Visitor& v, RuntimeConfig& c, const std::vector<TableConfig>& tables = {}) {
  v.field("backend", c.backend, {});
  v.field("gpu", c.gpu,
          {.min = -1,
           .max = 1024,
           .per_rank = true,
           .unused = c.backend == BackendType::kCpu ? R"(the backend is "cpu")" : nullptr});
  v.field("simd", c.simd, {.per_rank = true});
  v.field("threads", c.threads, {.max = 1024, .per_rank = true});
  v.field("timeout_seconds", c.timeout_seconds, {.min = 0.001, .max = 1e8, .per_rank = true});
  v.field("bad_ids", c.bad_ids, {});
  v.field("exchange_precision", c.exchange_precision, {});
  v.field("deduplicate_ids", c.deduplicate_ids, {});
  v.field("check_gradients", c.check_gradients, {});
  v.field("max_skipped_updates", c.max_skipped_updates,
          {.min = 1, .unused = c.check_gradients ? nullptr : "check_gradients is false"});
  v.field("memory_budget", c.memory_budget, {.bytes = true, .per_rank = true});
  const char* const resident = all_resident(tables) ? "every table is resident" : nullptr;
  v.field("offload_budget", c.offload_budget,
          {.bytes = true, .per_rank = true, .unused = resident});
  v.field("offload_folder", c.offload_folder, {.per_rank = true, .unused = resident});
  v.field("plan_batch_size", c.plan_batch_size, {.min = 1, .max = kMaxBatchSize});
  v.field("plan_accumulation", c.plan_accumulation, {});
  v.field("graph_ids", c.graph_ids, {.max = INT32_MAX});
}

template <class Visitor>
void describe(Visitor& v, CacheConfig& c, const std::vector<TableConfig>& tables) {
  const char* const none = any_placed(tables, Placement::kCached) ? nullptr : "no table is cached";
  v.field("algorithm", c.algorithm, {.unused = none});
  v.field("fraction", c.fraction, {.max = 1, .unused = none});
}

template <class Visitor>
void describe(Visitor& v, MonitoringConfig& c) {
  v.field("port", c.port, {.max = UINT16_MAX, .per_rank = true});
  v.field("address", c.address,
          {.per_rank = true, .unused = c.port == 0 ? "there is no monitoring.port" : nullptr});
}

template <class Visitor>
void describe(Visitor& v, HardwareConfig& c) {
  v.field("preset", c.preset, {});
  v.field("ranks_per_host", c.ranks_per_host, {.max = 1 << 16});
  v.field("memory_bandwidth", c.memory_bandwidth, {.bytes = true});
  v.field("link_bandwidth", c.link_bandwidth, {.bytes = true});
  v.field("network_bandwidth", c.network_bandwidth, {.bytes = true});
  v.field("latency_seconds", c.latency_seconds, {});
  v.field("flops", c.flops, {});
}

template <class Visitor>
void describe(Visitor& v, Config& c) {
  v.field("seed", c.seed, {});
  v.section("optimizer", c.optimizer, c.tables);
  v.tables("tables", c.tables, c.optimizer);
  v.section("runtime", c.runtime, c.tables);
  v.section("cache", c.cache, c.tables);
  v.section("monitoring", c.monitoring);
  v.section("hardware", c.hardware);
}

inline const char* if_following(const DataConfig& data) {
  return data.follow ? "a job that follows scores each sample, and then learns it once" : nullptr;
}

inline const char* unless_following(const DataConfig& data) {
  return data.follow ? nullptr : "data.follow is false";
}

template <class Visitor>
void describe(Visitor& v, DataConfig& c) {
  // Hosts may mount the data elsewhere. The ranks compare what they count in it instead.
  v.field("train", c.train, {.per_rank = true});
  v.field("follow", c.follow, {});
  v.field("settle_seconds", c.settle_seconds, {.max = 1e6, .unused = unless_following(c)});
  v.field("eval", c.eval, {.per_rank = true, .unused = if_following(c)});
  v.field("holdout", c.holdout, {.max = 0.999999, .unused = if_following(c)});
  v.field("holdout_from", c.holdout_from,
          {.unused = c.holdout == 0 ? "there is no data.holdout" : if_following(c)});
  v.field("format", c.format, {});
  v.field("label", c.label, {});
  v.field("label_threshold", c.label_threshold, kAnyNumber);
  v.field("weight", c.weight, {});
  v.field("group", c.group, {.unused = c.follow ? "the running figures have no groups" : nullptr});
  v.field("dense", c.dense, {});
  v.field("decimal", c.decimal, {});
  v.field("quotes", c.quotes, {});
  v.field("bad_rows", c.bad_rows, {});
  v.field("encoding", c.encoding, {});
  v.field("order", c.rules.order, {});
  v.field("id_text", c.rules.id_text, {});
  v.field("numbers", c.rules.numbers, {});
}

template <class Visitor>
void describe(Visitor& v, ScalingConfig& c) {
  v.field("name", c.name, {.required = true});
  v.field("log", c.log, {});
  v.field("center", c.center, kAnyNumber);
  v.field("scale", c.scale, {.min = 1e-300, .max = 1e300});
  v.field("limit", c.limit, {.min = 1e-30});
  v.field("missing_flag", c.missing_flag, {});
}

template <class Visitor>
void describe(Visitor& v, DerivedConfig& c) {
  v.field("name", c.name, {.required = true});
  v.field("type", c.type, {.required = true});
  v.field("columns", c.columns, {.required = true});
  v.field("format", c.format, {.unused = c.reads_times() ? nullptr : "it reads no times"});
  Traits boundaries = kAnyNumber;
  boundaries.required = c.has_boundaries();
  boundaries.unused =
      boundaries.required ? nullptr : R"(the type is neither "buckets" nor "period")";
  v.field("boundaries", c.boundaries, boundaries);
}

template <class Visitor>
void describe(Visitor& v, ModelConfig& c) {
  v.field("type", c.type, {});
  v.field("bottom", c.bottom, {.min = 1, .max = kMaxDim});
  v.field("bottom_dim", c.bottom_dim, {.max = kMaxDim});
  v.field("top", c.top, {.min = 1, .max = kMaxDim});
  const char* const dlrm = c.type == ModelType::kDlrm ? R"(only "dcnv2" uses it)" : nullptr;
  v.field("cross_layers", c.cross_layers, {.min = 1, .max = 64, .unused = dlrm});
  v.field("cross_rank", c.cross_rank, {.min = 1, .max = kMaxDim, .unused = dlrm});
  v.field("graphs", c.graphs, {});
  v.field("base_rate", c.base_rate, {.min = 1e-9, .max = 1 - 1e-9});
  v.field("precision", c.precision, {});
}

template <class Visitor>
void describe(Visitor& v, TrainConfig& c, const DataConfig& data) {
  const char* const follows = if_following(data);
  v.field("batch_size", c.batch_size, {.min = 1, .max = kMaxBatchSize});
  v.field("micro_batches", c.micro_batches, {.min = 1, .max = 1024});
  v.field("epochs", c.epochs, {.min = 1, .max = 1e6, .unused = follows});
  v.field("max_steps", c.max_steps, {});
  v.field("eval_every_steps", c.eval_every_steps, {.unused = follows});
  v.field("log_every_steps", c.log_every_steps, {});
  v.field("shuffle", c.shuffle, {});
  v.field("shuffle_window", c.shuffle_window,
          {.max = 0x1p31, .unused = c.shuffle ? nullptr : "train.shuffle is false"});
  v.field("patience", c.patience, {.max = 1e6, .unused = follows});
  v.field("stop_metric", c.stop_metric,
          {.unused = c.patience == 0 ? "there is no train.patience" : follows});
  v.field("learn_holdout", c.learn_holdout, {.unused = follows});
  v.field("running_samples", c.running_samples, {.min = 1, .unused = unless_following(data)});
  v.field("pipeline", c.pipeline, {});
  v.field("max_loss", c.max_loss, {.min = 1});
}

template <class Visitor>
void describe(Visitor& v, CheckpointConfig& c) {
  v.field("every_steps", c.every_steps, {});
  v.field("every_seconds", c.every_seconds, {});
  v.field("keep", c.keep, {.min = 1});
}

template <class Visitor>
void describe(Visitor& v, Job& c) {
  describe(v, c.embeddings);
  v.section("data", c.data);
  v.tables("scaling", c.scaling);
  v.tables("derived", c.derived);
  v.section("model", c.model);
  v.section("dense_optimizer", c.dense_optimizer);
  v.section("train", c.train, c.data);
  v.section("checkpoint", c.checkpoint);
}

}  // namespace tbe
