// The files that a run leaves (docs/running.md). Only rank 0 writes them.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "config/job.h"
#include "runtime/context.h"
#include "sharding/plan.h"
#include "worker/status.h"

namespace tbe {

class RunFolder {
 public:
  /// Creates the folder. Throws InputError if it cannot, or if a run would overwrite a job file
  /// that no run wrote. It changes no file.
  explicit RunFolder(std::filesystem::path folder);

  bool holds_a_run() const;

  /// These throw SystemError. `begin` replaces the files of an earlier run.
  void begin(const Job& job, const Plan& plan);
  void log(const Status& status);
  void finish(const Status& status, const Context& context);

 private:
  void write(const char* name, const std::string& text) const;

  std::filesystem::path folder_;
  std::ofstream history_;
};

}  // namespace tbe
