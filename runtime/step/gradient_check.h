// Scales and clips output gradients, and keeps those that are not finite from the weights.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/buffer.h"
#include "runtime/device/context.h"
#include "runtime/device/upload.h"
#include "tbe/embeddings.h"

namespace tbe {

/// What a gradient is sent to its rows' owners for.
enum class Purpose {
  /// It is scaled, checked and clipped.
  kUpdate,
  /// It is only scaled.
  kNorm,
  /// It goes as it is, for the true derivative by per-sample weights.
  kDerivative,
};

struct GradientUse {
  Purpose purpose = Purpose::kUpdate;
  /// If not empty, it has a factor for each table, on top of `gradient_scale`.
  std::span<const double> factors{};
  /// These flags lie in device memory, if there are any.
  const uint8_t* empty_bags = nullptr;
};

class GradientCheck {
 public:
  /// `config` must outlive it, and may change.
  GradientCheck(Context& context, const Config& config);

  /// Sets the arguments from `conditioned` on. Returns the gradient to go on with, which lasts
  /// until the next call.
  const float* pass(GradientCheckArgs args, const GradientUse& use);

  /// The exchange that tells the peers of all that this rank has passed since the last update.
  std::optional<AllToAll> flags() const;
  /// Once that exchange has finished, sets the skip flag for the next update.
  void decide();
  /// Returns null without `check_gradients`.
  const SkipFlag* skip_flag() const {
    return config_.runtime.check_gradients ? skip_flag_.device() : nullptr;
  }

  /// Throws NumericError on every rank, once for each `max_skipped_updates` skipped in a row. It
  /// waits for the device only if so many are possible by now.
  void stop_if_diverged();

  int64_t attempts() const { return attempts_; }
  /// These wait for the device.
  int64_t updates() const { return attempts_ - skips().count; }
  void set_updates(int64_t updates) { set_attempts(updates + skips().count); }
  Skips skips() const;
  SkipFlag read_skip_flag() const;
  void restore(int64_t updates, SkipFlag skip_flag);

 private:
  void set_attempts(int64_t attempts);
  std::string explain(const SkipFlag& skip_flag) const;
  Precision narrowest() const;
  /// How many more updates in a row may be skipped without a stop.
  int64_t skips_left(const SkipFlag& skip_flag) const;

  Context& context_;
  const Config& config_;
  Buffer<float> conditioned_{context_.device()};
  Upload<double> factors_{context_.device()};
  Buffer<int32_t> flags_;
  std::vector<Extent> own_flag_;
  std::vector<Extent> their_flags_;
  Mirror<SkipFlag> skip_flag_;
  /// While a copy of the flag is on its way to the host: its event, and the attempts that it
  /// covers.
  std::unique_ptr<Event> fetched_;
  std::optional<int64_t> fetching_;
  /// No stop can be due before so many attempts.
  int64_t safe_until_ = config_.runtime.max_skipped_updates;
  /// Updates, made or skipped.
  int64_t attempts_ = 0;
  int64_t skipped_at_stop_ = 0;
};

}  // namespace tbe
