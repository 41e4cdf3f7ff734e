// Random tables, dims, bags, plans and optimizers against the float64 reference.

#include "diagnostics/selftest/scenario.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Property);

// TBE_SEEDS asks for more than the 32 that hold every optimizer and kind of decay. One of
// each 32 is also run with large batches, in which rows are hot.
void check_seeds(int ranks, RuntimeConfig runtime) {
  const char* wanted = std::getenv("TBE_SEEDS");
  const int count = wanted == nullptr ? 32 : std::stoi(wanted);
  on_ranks(ranks, [&](const Comm& comm) {
    int with_hot_rows = 0;
    for (uint64_t seed = ranks << 20, end = seed + count; seed < end; ++seed) {
      RuntimeConfig drawn = runtime;
      drawn.threads = 1 + static_cast<int>(seed % 3);
      EXPECT_EQ(check_scenario({seed, drawn}, comm).difference, "") << "seed " << seed;
      if (seed % 32 != seed / 32 % 31) continue;
      ++with_hot_rows;
      EXPECT_EQ(check_scenario({seed, drawn, true}, comm).difference, "") << "hot seed " << seed;
    }
    EXPECT_GE(with_hot_rows, count / 32);
  });
}

TEST_P(Property, OneRankAgreesWithTheReference) { check_seeds(1, runtime()); }
TEST_P(Property, TwoRanksAgreeWithTheReference) { check_seeds(2, runtime()); }
TEST_P(Property, ThreeRanksAgreeWithTheReference) { check_seeds(3, runtime()); }
TEST_P(Property, FourRanksAgreeWithTheReference) { check_seeds(4, runtime()); }

// These seeds pair each optimizer and kind of decay with each precision. A host has two ranks.
TEST_P(Property, EveryKindOfShardingAgreesWithTheReference) {
  for (int round = 0; round < 4; ++round) {
    on_ranks(std::min(4, 2 + round), [&](const Comm& comm) {
      const ScenarioOptions first{.seed = 32U * round, .runtime = runtime(), .every_kind = true};
      EXPECT_EQ(check_scenarios(first, 32 * (round + 1), comm).difference, "");
    });
  }
}

}  // namespace
}  // namespace tbe::test
