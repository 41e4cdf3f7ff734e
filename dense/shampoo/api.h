// The internals of Shampoo's public API.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dense/shampoo/stepper.h"
#include "runtime/tables/clocks.h"
#include "tbe/shampoo.h"

namespace tbe {

struct ShampooWorkspace::Impl {
  Impl(const OptimizerConfig& config, std::vector<MatrixShape> given, const RuntimeConfig& runtime,
       std::shared_ptr<Communicator> communicator);

  Context context;
  std::vector<MatrixShape> shapes;
  int64_t max_preconditioner_dim;
  std::vector<std::string> warnings;
  std::unique_ptr<Clocks> clocks;
  std::unique_ptr<shampoo::Stepper> stepper;
};

// The names of the collective calls. A binding that rejects its own arguments must still join them.
constexpr const char* kShampooStep = "Shampoo's step";
constexpr const char* kShampooSettings = "Shampoo's settings";
constexpr const char* kShampooState = "Shampoo's new state";

}  // namespace tbe
