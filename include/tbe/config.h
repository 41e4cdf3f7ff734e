// The library's settings. Each member is the job-file key of the same name (docs/job-file.md).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tbe/optimizer_types.h"

namespace tbe {

enum class Pooling { kSum, kMean, kNone };
enum class Ids { kHash, kIndex, kKey };
enum class Eviction { kLru, kLfu };
enum class Sharding { kAuto, kTable, kRow, kReplicated, kColumn, kHost };
enum class Precision { kFp32, kFp16, kBf16, kInt8 };
enum class Placement { kResident, kOffloaded, kCached };
enum class CacheAlgorithm { kLru, kLfu };
enum class DecayMode { kNone, kL2, kDecouple, kDecoupleGlobal };
enum class Schedule { kConstant, kLinear, kCosine };
enum class Grafting { kSgd, kAdagrad, kRmsprop, kAdam };
enum class BackendType { kAuto, kCpu, kCuda };
enum class Simd { kAuto, kAvx512, kAvx2, kNeon, kPortable };
enum class BadIds { kError, kSkip, kRow0 };
enum class HardwarePreset { kAuto, kCpu, kH100 };

/// Those of OptimizerConfig's numbers that are to differ. A schedule scales any learning rate.
struct Hyperparameters {
  std::optional<double> learning_rate{};
  std::optional<double> eps{};
  std::optional<double> beta1{};
  std::optional<double> beta2{};
  std::optional<double> momentum{};
  std::optional<double> eta{};
  std::optional<double> weight_decay{};
  std::optional<double> decay_lower_bound{};
  std::optional<double> max_norm{};
  std::optional<double> gradient_scale{};
  std::optional<double> max_gradient{};
};

struct TableConfig {
  std::string name{};
  /// For a key table, the most keys that it holds. At 0 it has no such limit.
  int64_t rows = 0;
  int64_t dim = 0;
  /// The features that read this table. Empty means one, named like the table. A batch numbers
  /// the features of all tables in order of appearance.
  std::vector<std::string> features{};
  Pooling pooling = Pooling::kSum;
  Sharding sharding = Sharding::kAuto;
  /// `kKey` makes a *key table*, in which any 64-bit id gets a row of its own. The other two say
  /// how the worker's reader turns a cell into a row number, which is what the library then takes.
  Ids ids = Ids::kHash;
  /// What stands between the ids of a bag in the worker's text files.
  std::string separator = "|";
  /// The type of the stored weights. Arithmetic and optimizer state are float32.
  Precision precision = Precision::kFp32;
  /// Otherwise an update rounds to the nearest, and loses what is below half a step.
  bool stochastic_rounding = true;
  Placement placement = Placement::kResident;
  /// Expected ids in a bag. Only the planner uses it.
  double bag_size = 1;
  /// The exponent of the Zipf law that its ids follow, or 0 if all are as likely. For the planner.
  double id_skew = 0;
  /// Weights start uniform in [-init_range, init_range).
  double init_range = 0.01;
  /// Neither weights nor state change, whatever rate is set.
  bool frozen = false;
  /// Overrides. In a job file they are keys of the table itself.
  Hyperparameters optimizer{};
  /// In place of the shared optimizer's type. In a job file it is the table's key `optimizer`.
  std::optional<OptimizerType> optimizer_type{};
  /// This id reads as zeros, gets no gradient, and does not count in a mean. It need not be a row.
  std::optional<int64_t> padding_id{};

  // Only key tables use the following.

  /// A key gets its row at the update in which its uses reach this number.
  int64_t min_count = 1;
  /// The bytes in which those uses are counted, on all ranks together. It is a power of two.
  int64_t count_memory = 16 << 20;
  /// Which keys make room at `rows`: those that updates have touched least recently, or least
  /// often.
  Eviction eviction = Eviction::kLru;
  /// If set, a row is gone once none of the last so many updates has touched it.
  int64_t expire_steps = 0;

  bool has_keys() const { return ids == Ids::kKey; }
  /// Whether the table has a row for this id, or can make one.
  bool has_row(int64_t id) const { return has_keys() || (id >= 0 && id < rows); }
};

struct OptimizerConfig {
  OptimizerType type = OptimizerType::kSgd;
  /// At 0, weights and state stay as they are.
  double learning_rate = 0.01;
  double eps = 1e-8;
  double beta1 = 0.9;
  double beta2 = 0.999;
  /// Only LARS and Shampoo use this.
  double momentum = type == OptimizerType::kShampoo ? 0 : 0.9;
  /// Only LARS uses this.
  double eta = 0.001;
  double weight_decay = 0;
  DecayMode weight_decay_mode = DecayMode::kDecouple;
  /// Global decay is plain `decouple` before this step, never scales a row by less than the bound
  /// between two of its updates, and spares a row until its first update unless `decay_untouched`.
  int64_t decay_start_step = 0;
  double decay_lower_bound = 0;
  bool decay_untouched = true;
  /// If set, an updated row is scaled down to this norm.
  double max_norm = 0;
  /// Each value of an output gradient is scaled and then, if `max_gradient` is set, clipped to it.
  double gradient_scale = 1;
  double max_gradient = 0;
  int64_t warmup_steps = 0;
  Schedule schedule = Schedule::kConstant;
  /// Where a linear or cosine schedule ends, and the share of the rate that is left from then on.
  int64_t total_steps = 0;
  double end_factor = 0;

  // Only Shampoo uses the following.

  /// The optimizer whose step length each block takes. `eps` is that one's.
  Grafting grafting = Grafting::kAdam;
  double grafting_beta2 = 0.999;
  bool nesterov = false;
  /// The most rows and columns of a block.
  int64_t max_preconditioner_dim = 1024;
  /// Added to each eigenvalue of a factor.
  double preconditioner_eps = 1e-12;
  /// Roots are computed at the start, which at 0 is the frequency, and then at each multiple of it.
  int64_t precondition_frequency = 50;
  int64_t start_preconditioning_step = 0;
};

struct RuntimeConfig {
  BackendType backend = BackendType::kAuto;
  /// Which of the visible GPUs to take. At -1, the ranks of a host take them in turn.
  int64_t gpu = -1;
  Simd simd = Simd::kAuto;
  /// 0 takes this rank's share of the cores that it may run on.
  int64_t threads = 0;
  /// The longest that a rank waits for another.
  double timeout_seconds = 300;
  BadIds bad_ids = BadIds::kError;
  /// Of the pooled vectors and gradients that go to another rank: fp32, fp16 or bf16.
  Precision exchange_precision = Precision::kFp32;
  /// A rank's lookups of one and the same id share a vector in the exchange.
  bool deduplicate_ids = false;
  /// Skips an update in which any gradient is not finite, and fails after this many in a row.
  bool check_gradients = true;
  int64_t max_skipped_updates = 10;
  /// Bytes that one rank may use. 0 takes its share of the host's or the GPU's free memory.
  int64_t memory_budget = 0;
  /// The same for tables that are not resident, of the folder's free space or, beside a GPU, of the
  /// host's free memory.
  int64_t offload_budget = 0;
  /// Where CPU ranks keep those tables, in files without a name. Empty takes a temporary folder.
  std::string offload_folder{};
  /// Expected samples in a batch, over all ranks. For the planner and the graph.
  int64_t plan_batch_size = 2048;
  /// For the planner: those samples come in micro-batches, whose gradients wait for one update.
  bool plan_accumulation = false;
  /// If set, batches of up to this many ids and `plan_batch_size` samples replay a CUDA graph.
  int64_t graph_ids = 0;
};

struct CacheConfig {
  CacheAlgorithm algorithm = CacheAlgorithm::kLru;
  /// Each shard of a cached table has lines for this share of its rows, and at least one.
  double fraction = 0.2;
};

/// What the planner takes the machines to be. At 0, a figure is the preset's.
struct HardwareConfig {
  /// `kAuto` is `kH100` on GPUs, and otherwise `kCpu`.
  HardwarePreset preset = HardwarePreset::kAuto;
  /// If set, so many consecutive ranks count as a host, also for `Sharding::kHost`.
  int64_t ranks_per_host = 0;
  /// Bytes a second for each rank: to its memory, to the ranks of its host, and to other hosts.
  int64_t memory_bandwidth = 0;
  int64_t link_bandwidth = 0;
  int64_t network_bandwidth = 0;
  /// The time that an exchange of a few bytes takes.
  double latency_seconds = 0;
  /// A rank's float32 operations a second, in products of matrices.
  double flops = 0;
};

struct MonitoringConfig {
  /// If set, a rank serves /metrics on this port plus its number among the ranks of its host.
  int64_t port = 0;
  std::string address = "127.0.0.1";
};

struct Config {
  int64_t seed = 1;
  std::vector<TableConfig> tables{};
  OptimizerConfig optimizer{};
  RuntimeConfig runtime{};
  CacheConfig cache{};
  MonitoringConfig monitoring{};
  HardwareConfig hardware{};
};

}  // namespace tbe
