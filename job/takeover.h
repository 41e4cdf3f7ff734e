// What a new job takes of another run's model: all that matches by name (docs/continuous.md).
#pragma once

#include "dense/architecture.h"
#include "job/saved_run.h"

namespace tbe {

struct Takeover {
  /// Throws ConfigError if something that matches by name cannot carry over.
  Takeover(const Manifest& manifest, const Job& job);

  /// A parameter that the source lacks keeps its first value, unless it would change the scores.
  static constexpr int64_t kFresh = -1;
  static constexpr int64_t kZero = -2;

  Architecture source;
  /// For each dense parameter of the job, its place among the source's.
  std::vector<int64_t> places;
  /// For each of the job's matrices and biases, the source's that it equals as a whole, or -1.
  std::vector<int64_t> same_shapes;

  /// A line for each kind of thing that is new, dropped or reordered.
  std::vector<std::string> changes;
  std::vector<std::string> warnings;
};

}  // namespace tbe
