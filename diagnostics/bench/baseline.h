// Holds a benchmark's times against those of an earlier run.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "diagnostics/bench/report.h"

namespace tbe {

class Baseline {
 public:
  /// The file has what --json printed. Throws InputError if it does not.
  explicit Baseline(const std::string& path);

  /// Tells standard error how each time has changed. Throws SystemError if one has grown by more
  /// than the share `tolerance`, and InputError if the file has nothing to hold a result against.
  void judge(const BenchResults& results, double tolerance) const;

 private:
  std::string name_;
  BenchResults earlier_;
};

}  // namespace tbe
