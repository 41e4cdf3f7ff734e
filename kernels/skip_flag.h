// Whether an update takes place. It is decided and obeyed in device memory, so no host waits for
// it.
#pragma once

#include <cstdint>

#include "optim/clock.h"

namespace tbe {

/// It is set while `in_a_row` is above 0, and is the same on all ranks.
struct SkipFlag {
  /// Updates skipped in all, and since the last one that took place.
  int64_t skipped = 0;
  int64_t in_a_row = 0;
  /// Of the latest that was skipped: the step it would have been, and where a gradient was not
  /// finite.
  int64_t step = 0;
  int32_t rank = 0;
  int32_t feature = 0;
  /// Skipped since the process began, whatever checkpoints have been loaded.
  int64_t skipped_here = 0;
};

struct SkipArgs {
  SkipFlag* skip_flag = nullptr;
  /// By rank: 0, or 1 + the last feature whose gradient was not finite. They are cleared.
  int32_t* flags = nullptr;
  int32_t ranks = 0;
  /// Counts this update and all before it, skipped or not.
  int64_t attempt = 0;
};

TBE_INLINE void decide(const SkipArgs& args) {
  SkipFlag& skip_flag = *args.skip_flag;
  bool skips = false;
  for (int32_t rank = args.ranks - 1; rank >= 0; --rank) {
    if (args.flags[rank] == 0) continue;
    skips = true;
    skip_flag.rank = rank;
    skip_flag.feature = args.flags[rank] - 1;
    args.flags[rank] = 0;
  }
  skip_flag.in_a_row = skips ? skip_flag.in_a_row + 1 : 0;
  if (skips) skip_flag.step = args.attempt - skip_flag.skipped++;
  if (skips) ++skip_flag.skipped_here;
}

/// How an optimizer takes part in an update.
enum class Participation : int32_t {
  /// Its clock advances, and a rate of 0 freezes it.
  kByRate,
  /// The optimizer's state moves on at any rate, even 0, as in PyTorch.
  kAlways,
  /// Not even its clock moves.
  kNone,
};

/// Optimizers, each with its hyperparameters and its clock.
struct Optimizers {
  const OptimizerConfig* configs = nullptr;
  Clock* clocks = nullptr;
  int32_t count = 0;
  /// May be null.
  const SkipFlag* skip_flag = nullptr;
  /// It has an entry for each optimizer.
  const Participation* participation = nullptr;

  /// Begins an update or, if the skip flag is set, freezes it.
  TBE_INLINE void begin(int32_t index) const {
    const Participation own =
        participation == nullptr ? Participation::kByRate : participation[index];
    const bool stays =
        own == Participation::kNone || (skip_flag != nullptr && skip_flag->in_a_row > 0);
    if (stays) {
      clocks[index].scalars.learning_rate = 0;
    } else {
      advance(configs[index], clocks[index]);
    }
    clocks[index].scalars.trains_at_zero = !stays && own == Participation::kAlways;
  }
};

}  // namespace tbe
