// A training job: the library's settings and those of the trainer around it.
#pragma once

#include <cstdint>
#include <filesystem>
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

/// A job that omits one of these rules takes it from the checkpoint that it starts from.
struct ReadingRules {
  FileOrder order = FileOrder::kNatural;
  IdText id_text = IdText::kNormalized;
  Numbers numbers = Numbers::kFormatted;
};

struct DataConfig {
  std::vector<std::string> train{};
  std::vector<std::string> eval{};
  double holdout = 0;
  DataFormat format = DataFormat::kAuto;
  std::string label = "label";
  std::vector<std::string> dense{};
  Decimal decimal = Decimal::kAuto;
  bool quotes = true;
  BadRows bad_rows = BadRows::kError;
  std::string encoding = "UTF-8";
  ReadingRules rules{};
};

struct ModelConfig {
  std::vector<int64_t> bottom = {64};
  std::vector<int64_t> top = {64};
};

struct TrainConfig {
  int64_t batch_size = 256;
  int64_t micro_batches = 1;
  int64_t epochs = 1;
  int64_t max_steps = 0;
  int64_t eval_every_steps = 0;
  int64_t log_every_steps = 0;
  bool shuffle = false;
  bool pipeline = true;
  double max_loss = 100;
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
