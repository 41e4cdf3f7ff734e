// Compares a benchmark's times with those of an earlier run.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "diagnostics/bench/bench.h"

namespace tbe {

class Baseline {
 public:
  /// Reads a file of results that --json printed. Throws InputError for any other file.
  explicit Baseline(const std::string& path);

  /// Prints to standard error how each time has changed. Throws SystemError if one has grown by
  /// more than the fraction `tolerance`, and InputError if the baseline lacks a result.
  void judge(const BenchResults& results, double tolerance) const;

 private:
  std::string name_;
  BenchResults earlier_;
};

}  // namespace tbe
