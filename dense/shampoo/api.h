// Behind the public API of Shampoo.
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

// The calls at which ranks meet. A binding that finds its own arguments bad must join them there.
constexpr const char* kShampooStep = "Shampoo's step";
constexpr const char* kShampooSettings = "Shampoo's settings";
constexpr const char* kShampooState = "Shampoo's new state";

}  // namespace tbe
