// Scores raw columns with the model of a worker's run, in one process (docs/serving.md).
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tbe/error.h"

namespace tbe {

/// A column of a request. Each value means what it would in the run's data files.
struct Column {
  std::string_view name;
  std::variant<std::span<const std::string_view>, std::span<const int64_t>,
               std::span<const uint64_t>, std::span<const float>, std::span<const double>>
      values;
  /// For a column of lists: where each row's values start, and where the last row's end.
  std::span<const int64_t> offsets{};
  /// Empty, or for each value whether it is missing. NaN and empty text are missing anyway.
  std::span<const uint8_t> is_null{};
  /// It has one row, which holds for all samples.
  bool is_constant = false;
};

/// Any threads may make any of its calls at once. Each works on the caller's thread.
class Predictor {
 public:
  /// `run` is a run's folder, or one checkpoint. It takes the checkpoint that `tbe predict` would.
  explicit Predictor(const std::string& run);
  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  /// The names of the columns that the model reads. A request may have others too.
  std::vector<std::string> columns() const;
  /// The step of the run at which the model was saved.
  int64_t step() const;

  /// Gives each row's probability of a positive label. Throws InputError for a missing column or a
  /// bad cell.
  std::vector<float> score(std::span<const Column> columns) const;

  /// Takes up what the run has saved since, and returns whether there was any. A call of `score`
  /// sees the model from before or from after, and never a mix. If it throws, the model stays.
  bool refresh();
  /// Tells of the checkpoints that the constructor or the latest `refresh` has passed over.
  std::vector<std::string> take_warnings();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tbe
