// Distributed Shampoo for the caller's own dense parameters (docs/shampoo.md). It needs BLAS, and
// so is a library of its own: tbe::shampoo.
//
// Every rank has all parameters and passes the same gradients, already summed or averaged. Calls
// are collective. If one rank's arguments are bad, all throw the same error and nothing changes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tbe/communicator.h"
#include "tbe/config.h"
#include "tbe/error.h"

namespace tbe {

/// Row-major. With one row or one column, it is a vector. It may be empty.
struct MatrixShape {
  int64_t rows = 1;
  int64_t columns = 1;
};

/// On a GPU, both lie in its memory, and are used as if by work on the caller's stream. Without a
/// gradient, on all ranks alike, the weights and their state sit out the step.
struct DenseParameter {
  std::span<float> weights;
  std::span<const float> gradient;
};

/// Cuts parameters into blocks, shares those out over the ranks, and keeps scratch memory. No
/// result depends on an earlier call. One thread at a time may use it.
class ShampooWorkspace {
 public:
  /// It heeds the runtime settings that a Workspace does.
  ShampooWorkspace(const OptimizerConfig& config, const std::vector<MatrixShape>& shapes,
                   const RuntimeConfig& runtime = {},
                   std::shared_ptr<Communicator> communicator = world_communicator());
  ShampooWorkspace(ShampooWorkspace&&) noexcept;
  ShampooWorkspace& operator=(ShampooWorkspace&&) noexcept;
  ~ShampooWorkspace();

  // These are not collective.

  /// Floats of state for this rank's blocks.
  int64_t state_size() const;
  /// Settings that have no effect, and what start-up found amiss.
  const std::vector<std::string>& warnings() const;
  /// These work like the methods of Embeddings with the same names.
  int gpu() const;
  void set_stream(void* stream);

  struct Impl;
  Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

/// Takes update number `step`, counted from 1. `state` is all zero before the first, and `config`
/// has the workspace's `max_preconditioner_dim`. Returns how many roots, on all ranks, could not be
/// recomputed and so stayed as they were.
int64_t update_shampoo(const OptimizerConfig& config, int64_t step,
                       std::span<const DenseParameter> parameters, std::span<float> state,
                       ShampooWorkspace& workspace);

/// Of all blocks, and so the same on any backend and number of ranks.
struct ShampooState {
  /// The format's version, the shapes and the settings that give `values` their meaning.
  std::string layout;
  int64_t steps = 0;
  int64_t failed_roots = 0;
  std::vector<float> values;
};

/// Shampoo as an object, which keeps its own state and step count.
class Shampoo {
 public:
  Shampoo(const OptimizerConfig& config, const std::vector<MatrixShape>& shapes,
          const RuntimeConfig& runtime = {},
          std::shared_ptr<Communicator> communicator = world_communicator());
  Shampoo(Shampoo&&) noexcept;
  Shampoo& operator=(Shampoo&&) noexcept;
  ~Shampoo();

  void step(std::span<const DenseParameter> parameters);
  void set_hyperparameters(const Hyperparameters& changes);
  ShampooState read_state() const;
  void write_state(const ShampooState& state);

  // These are not collective.

  int64_t steps() const;
  int64_t failed_roots() const;
  ShampooWorkspace& workspace();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tbe
