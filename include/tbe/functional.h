// The optimizers as free functions over the caller's own arrays. They keep no state, so any number
// of threads may call them on distinct parameters. They apply a gradient as it is, finite or not.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "tbe/config.h"
#include "tbe/error.h"

namespace tbe {

/// Floats of state for a row: each per-element state as `dim` values, then the row's own.
int64_t state_width(OptimizerType type, int64_t dim);

struct Parameters {
  /// [rows, dim], with fewer than 2^32 rows.
  std::span<float> weights;
  /// [rows, state_width], all zero before the first step.
  std::span<float> state;
  /// What the row-wise rules, LAMB, LARS and `max_norm` take for a row. 0 makes all weights one
  /// row. The limit is 65,536, except for a dense step of SGD, Adagrad or Adam on one row, with no
  /// `max_norm` or stamps.
  int64_t dim = 0;
  /// For `decouple_global`: a stamp for each row, and in host memory the decay clock. All start at
  /// zero. A row's weights then lack the decay since its last update, which `read_rows` applies.
  std::span<double> stamps{};
  double* decay_clock = nullptr;
};

/// Where a call runs: a CPU's threads or a GPU, with scratch memory that it keeps for the next
/// call. No result depends on an earlier call. One thread at a time may use it.
///
/// Without one, a call runs on the calling thread and takes host memory. On a GPU, all arrays but
/// `rows` must lie in its memory, and are used as if by work on the caller's stream.
class Workspace {
 public:
  /// It heeds `backend`, `gpu`, `simd`, `threads` and `timeout_seconds`.
  explicit Workspace(const RuntimeConfig& runtime);
  Workspace(Workspace&&) noexcept;
  Workspace& operator=(Workspace&&) noexcept;
  ~Workspace();

  /// These work like the methods of Embeddings with the same names.
  int gpu() const;
  void set_stream(void* stream);

  struct Impl;
  Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

/// Takes update number `step`, counted from 1, on every row. `gradient` is shaped like the weights.
/// Throws ConfigError or InputError, and then has changed nothing.
void update_dense(const OptimizerConfig& config, int64_t step, const Parameters& parameters,
                  std::span<const float> gradient, Workspace* workspace = nullptr);

/// The same on the named rows only, with a row of `gradient` for each. A row named more than once
/// gets one update, by the sum.
void update_sparse(const OptimizerConfig& config, int64_t step, const Parameters& parameters,
                   std::span<const int64_t> rows, std::span<const float> gradient,
                   Workspace* workspace = nullptr);

/// Writes the named rows to `values`, with the decay that they still owe.
void read_rows(const OptimizerConfig& config, const Parameters& parameters,
               std::span<const int64_t> rows, std::span<float> values,
               Workspace* workspace = nullptr);

}  // namespace tbe
