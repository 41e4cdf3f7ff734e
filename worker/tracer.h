// `--trace`: the phases of a few steps of all ranks, as a Chrome trace.
#pragma once

#include "base/output.h"
#include "worker/run.h"

namespace tbe {

/// Every method is collective, and does nothing without a file.
class Tracer {
 public:
  /// It lets so many steps pass, while buffers still grow, and then takes so many.
  static constexpr int64_t kSteps = 10;

  /// Throws InputError if the file cannot be written.
  explicit Tracer(Run& run);

  /// It is called before each step, with the number of steps done.
  void reach(int64_t step);
  /// Writes what there is, unless that has been done.
  void finish();

 private:
  Context& context_;
  std::filesystem::path file_;
  ReplaceRule rule_;
  int64_t first_step_;
  bool running_ = false;
};

}  // namespace tbe
