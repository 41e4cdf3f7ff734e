#include "diagnostics/bench/workload.h"

#include <gtest/gtest.h>

#include <set>

#include "diagnostics/bench/zipf.h"

namespace tbe {
namespace {

TEST(Workloads, ZipfDrawsFollowTheirLaw) {
  constexpr int kDraws = 200'000;
  for (const double exponent : {0.0, 0.5, 1.0, 1.15}) {
    const Zipf zipf(20, exponent);
    std::vector<double> seen(20);
    for (int i = 0; i < kDraws; ++i) ++seen.at(zipf.draw(random_bits(1, i)));
    double whole = 0;
    for (int k = 1; k <= 20; ++k) whole += std::pow(k, -exponent);
    for (int k = 1; k <= 20; ++k) {
      const double expected = kDraws * std::pow(k, -exponent) / whole;
      EXPECT_NEAR(seen[k - 1], expected, 4 * std::sqrt(expected)) << exponent << " " << k;
    }
  }
}

TEST(Workloads, ScatteringLosesNoRow) {
  const Zipf zipf(1000, 1);
  std::set<int64_t> rows;
  for (int64_t place = 0; place < 1000; ++place) rows.insert(zipf.scatter(place));
  EXPECT_EQ(rows.size(), 1000);
  EXPECT_EQ(*rows.rbegin(), 999);
}

TEST(Workloads, RanksShareOneBatchAndEachStepHasAnother) {
  const Shape shape{"small", {1000}, {3}, {4}, 10, 1.1};
  std::vector<int64_t> joined = make_batch(shape, 0, 0, 4).indices;
  std::ranges::copy(make_batch(shape, 0, 4, 10).indices, std::back_inserter(joined));
  EXPECT_EQ(joined, make_batch(shape, 0, 0, 10).indices);
  EXPECT_NE(joined, make_batch(shape, 1, 0, 10).indices);
}

}  // namespace
}  // namespace tbe
