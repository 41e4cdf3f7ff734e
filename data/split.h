// Which samples are held out. A run's result depends on it, so it must never change.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/random.h"
#include "config/job.h"

namespace tbe {

/// Divides the samples of some files in two. A random holdout cuts them into as many equal strata
/// as it is to have samples, and draws one from each. So it takes no memory, and no seed moves it.
class Split {
 public:
  Split() = default;
  Split(int64_t samples, int64_t held, HoldoutFrom from)
      : samples_(samples),
        held_(held),
        is_random_(from == HoldoutFrom::kRandom && held > 0),
        first_held_(from == HoldoutFrom::kStart ? 0 : kept()) {}
  /// The split that a job's `[data]` asks for.
  Split(int64_t samples, const DataConfig& data)
      : Split(samples, std::llround(data.holdout * static_cast<double>(samples)),
              data.holdout_from) {}

  int64_t held() const { return held_; }
  int64_t kept() const { return samples_ - held_; }

  /// The number in the files of the i-th sample that is held out, and of the i-th that is not.
  int64_t held_sample(int64_t i) const {
    if (!is_random_) return first_held_ + i;
    const int64_t begin = stratum_begin(i);
    return begin + static_cast<int64_t>(random_bits(0, i) % (stratum_begin(i + 1) - begin));
  }
  int64_t kept_sample(int64_t i) const {
    if (!is_random_) return i < first_held_ ? i : i + held_;
    const int64_t stratum = last_stratum_up_to(i, kept());
    return i + stratum + (i + stratum >= held_sample(stratum) ? 1 : 0);
  }

  int64_t held_below(int64_t sample) const {
    if (!is_random_ || sample == samples_)
      return std::clamp<int64_t>(sample - first_held_, 0, held_);
    const int64_t stratum = last_stratum_up_to(sample, samples_);
    return stratum + (held_sample(stratum) < sample ? 1 : 0);
  }
  bool is_held(int64_t sample) const { return held_below(sample + 1) > held_below(sample); }

 private:
  int64_t stratum_begin(int64_t stratum) const {
    return static_cast<int64_t>(__int128_t{stratum} * samples_ / held_);
  }
  /// The stratum of item i, when the strata have so many items between them.
  int64_t last_stratum_up_to(int64_t i, int64_t items) const {
    return static_cast<int64_t>((__int128_t{i + 1} * held_ - 1) / items);
  }

  int64_t samples_ = 0;
  int64_t held_ = 0;
  bool is_random_ = false;
  /// Unless the holdout is random, its samples follow this one.
  int64_t first_held_ = 0;
};

}  // namespace tbe
