// A training job: the library's settings and those of the trainer around it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tbe/config.h"

namespace tbe {

enum class DataFormat { kAuto, kCriteo };
enum class Decimal { kAuto, kPoint, kComma };
enum class BadRows { kError, kSkip };
enum class FileOrder { kNatural, kBytes };
enum class IdText { kNormalized, kLiteral };
enum class Numbers { kFormatted, kPlain };
enum class HoldoutFrom { kEnd, kRandom, kStart };
enum class Derivation { kHour, kWeekday, kCross, kBuckets, kPeriod };
enum class ModelType { kDlrm, kDcnV2 };
enum class ProductPrecision { kFp32, kTf32, kBf16 };
enum class StopMetric { kLogLoss, kAuc };

/// A job that omits one of these rules takes it from the checkpoint that it starts from.
struct ReadingRules {
  FileOrder order = FileOrder::kNatural;
  IdText id_text = IdText::kNormalized;
  Numbers numbers = Numbers::kFormatted;
};

struct DataConfig {
  std::vector<std::string> train{};
  /// Train on the files of `train` as they arrive, each once it has been unchanged for so long.
  bool follow = false;
  double settle_seconds = 2;
  std::vector<std::string> eval{};
  double holdout = 0;
  HoldoutFrom holdout_from = HoldoutFrom::kEnd;
  DataFormat format = DataFormat::kAuto;
  std::string label = "label";
  /// If set, the label's column holds numbers, and those from this one up are positive.
  std::optional<double> label_threshold{};
  /// These two name a column, or are empty.
  std::string weight{};
  std::string group{};
  std::vector<std::string> dense{};
  Decimal decimal = Decimal::kAuto;
  bool quotes = true;
  BadRows bad_rows = BadRows::kError;
  std::string encoding = "UTF-8";
  ReadingRules rules{};
};

/// How the model gets a column of `data.dense`.
struct ScalingConfig {
  std::string name{};
  /// Whether x becomes sign(x) log(1 + |x|) before it is centred and scaled.
  bool log = true;
  double center = 0;
  double scale = 1;
  /// The result is cut off at plus and minus this.
  double limit = 10'000;
  /// Gives the model one more input, which is 1 where the value is missing.
  bool missing_flag = false;
};

/// A column of ids that is computed from others. A table reads it like one of the files' own.
struct DerivedConfig {
  std::string name{};
  Derivation type = Derivation::kCross;
  std::vector<std::string> columns{};
  /// How the times are written, for strptime, unless they follow ISO 8601 or count from 1970.
  std::string format{};
  std::vector<double> boundaries{};

  bool reads_times() const { return type != Derivation::kCross && type != Derivation::kBuckets; }
  bool has_boundaries() const {
    return type == Derivation::kBuckets || type == Derivation::kPeriod;
  }
  /// Its ids lie below this number, except those of a cross, which are hashes.
  int64_t distinct_ids() const {
    return type == Derivation::kHour      ? 24
           : type == Derivation::kWeekday ? 7
                                          : std::ssize(boundaries) + 2;
  }
};

struct ModelConfig {
  ModelType type = ModelType::kDlrm;
  std::vector<int64_t> bottom = {64};
  /// The width of the bottom MLP's output. At 0 it is the dim that most features have.
  int64_t bottom_dim = 0;
  std::vector<int64_t> top = {64};
  int64_t cross_layers = 3;
  int64_t cross_rank = 512;
  /// A GPU replays the dense model's launches as graphs.
  bool graphs = true;
  ProductPrecision precision = ProductPrecision::kFp32;
  /// The score that an untrained model gives, roughly.
  double base_rate = 0.5;
};

struct TrainConfig {
  int64_t batch_size = 256;
  int64_t micro_batches = 1;
  int64_t epochs = 1;
  int64_t max_steps = 0;
  int64_t eval_every_steps = 0;
  int64_t log_every_steps = 0;
  bool shuffle = false;
  /// The samples that are shuffled together, or 0 for the default of the data's format.
  int64_t shuffle_window = 0;
  /// Training ends after so many evaluations in a row without a new best, unless this is 0.
  int64_t patience = 0;
  StopMetric stop_metric = StopMetric::kLogLoss;
  bool learn_holdout = false;
  bool pipeline = true;
  double max_loss = 100;
  /// In the running figures of a job that follows, a sample fades to 1 / e over so many more.
  int64_t running_samples = 100'000;
};

struct CheckpointConfig {
  int64_t every_steps = 0;
  double every_seconds = 600;
  int64_t keep = 3;
};

struct Job {
  Config embeddings{};
  DataConfig data{};
  ModelConfig model{};
  OptimizerConfig dense_optimizer = {.type = OptimizerType::kAdam, .learning_rate = 0.003};
  TrainConfig train{};
  CheckpointConfig checkpoint{};
  std::vector<ScalingConfig> scaling{};
  std::vector<DerivedConfig> derived{};

  /// Both return null if there is no such entry.
  const ScalingConfig* scaling_of(std::string_view column) const;
  const DerivedConfig* derived_column(std::string_view name) const;
  /// The inputs of the bottom MLP: a value for each column of `data.dense`, and then their flags.
  int64_t dense_inputs() const;
};

struct LoadedJob {
  Job job;
  /// A warning for each key that was given and has no effect.
  std::vector<std::string> warnings;
  std::filesystem::path file{};
  /// The paths of the keys that the file or an override gave, and of those that an override gave.
  std::set<std::string> given{};
  std::set<std::string> overridden{};
};

/// Reads a job file, applies `key=value` overrides, fills in defaults, makes data paths absolute
/// and validates. A ConfigError names the file and line, or the override, that is at fault.
LoadedJob load_job(const std::filesystem::path& file, const std::vector<std::string>& overrides);
/// The same for the text of a job whose paths are absolute.
LoadedJob parse_job(std::string_view text, const std::vector<std::string>& overrides);

struct LoadedConfig {
  Config config;
  /// A warning for each of the trainer's sections, which the library ignores.
  std::vector<std::string> warnings;
  /// The paths of the keys that were given.
  std::set<std::string> given{};
};

/// The library's settings, from a job file or from the text of one.
LoadedConfig load_config(const std::filesystem::path& file);
LoadedConfig parse_config(std::string_view text);

/// These parse the keys of one section, without its heading. The values are not yet validated.
OptimizerConfig parse_optimizer(std::string_view text);
RuntimeConfig parse_runtime(std::string_view text);

}  // namespace tbe
