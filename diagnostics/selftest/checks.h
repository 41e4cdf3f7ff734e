// The self-test's single checks. Each returns what was wrong on this rank, or "".
#pragma once

#include <memory>
#include <string>

#include "config/job.h"
#include "runtime/device/context.h"

namespace tbe {

/// Collective. Tries an uneven all-to-all and an all-reduce. `to_self` says that `exchange` also
/// moves a rank's own extent.
std::string check_exchange(Context& context, Communicator& exchange, bool to_self);

/// Collective. Trains a model for a few steps on the backend and on the CPU, and compares them.
std::string check_model(const RuntimeConfig& runtime, ModelType type, ProductPrecision precision,
                        const std::shared_ptr<Communicator>& communicator);

/// Runs on this rank alone, in a temporary folder: the CPU saves, the backend loads and saves, and
/// the CPU loads. All three must then have the same rows.
std::string check_checkpoints(const RuntimeConfig& runtime);

/// Collective. The last rank sends itself the signal. The others must get an error in time and, on
/// a GPU, their own stream must go on without any call of the library.
std::string check_lost_peer(const RuntimeConfig& runtime, int signal,
                            const std::shared_ptr<Communicator>& communicator);

/// These two are collective, and return the bytes a second of the best of a few tries.
double copy_bandwidth(Context& context, size_t bytes);
double exchange_bandwidth(Context& context, size_t bytes);

}  // namespace tbe
