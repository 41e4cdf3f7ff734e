#include "optim/schedule.h"

#include <gtest/gtest.h>

#include "optim/clock.h"
#include "tests/support/checks.h"

namespace tbe::test {
namespace {

std::vector<float> rates(const OptimizerConfig& config, int steps) {
  std::vector<float> all(steps);
  for (int step = 1; step <= steps; ++step)
    all[step - 1] = static_cast<float>(scheduled_rate(config, step));
  return all;
}

TEST(Schedules, TheWarmUpEndsAtTheFullRate) {
  EXPECT_TRUE(close(rates({.learning_rate = 2, .warmup_steps = 4}, 6), {0.5, 1, 1.5, 2, 2, 2}));
}

TEST(Schedules, ALinearDeclineHasNoStepOfRateZeroInTheRun) {
  const OptimizerConfig config{
      .learning_rate = 1, .warmup_steps = 2, .schedule = Schedule::kLinear, .total_steps = 6};
  EXPECT_TRUE(close(rates(config, 8), {0.5, 1, 1, 0.75, 0.5, 0.25, 0, 0}));
}

TEST(Schedules, ACosineDeclineStaysAtItsEndFactor) {
  const OptimizerConfig config{
      .learning_rate = 1, .schedule = Schedule::kCosine, .total_steps = 3, .end_factor = 0.2};
  EXPECT_TRUE(close(rates(config, 5), {1, 0.8, 0.4, 0.2, 0.2}));
}

TEST(DecayClock, PendingDecayIsTheExponentialOnBothSidesOfItsShortCut) {
  for (int i = 0; i < 300; ++i) {
    const double owed = 1e-10 * std::pow(1.1, i);
    EXPECT_NEAR(DecayClock{.now = -owed}.pending(0) / std::exp(-owed), 1, 2e-12) << owed;
  }
  EXPECT_EQ(DecayClock{.now = -3}.pending(-3), 1);
}

}  // namespace
}  // namespace tbe::test
