#include "worker/binding.h"

#include <gtest/gtest.h>

namespace tbe::test {
namespace {

using Nodes = std::vector<std::set<int>>;

// Two packages of two cores, numbered across the packages and then across the hardware threads.
std::vector<Core> eight_cores() {
  return {{0, 0, 0}, {1, 0, 1}, {0, 1, 2}, {1, 1, 3}, {0, 0, 4}, {1, 0, 5}, {0, 1, 6}, {1, 1, 7}};
}

TEST(Binding, ARankGetsWholeCoresOfOnePackage) {
  EXPECT_EQ(cores_for(eight_cores(), 0, Nodes(2)), (std::vector{0, 4, 2, 6}));
  EXPECT_EQ(cores_for(eight_cores(), 3, Nodes(4)), (std::vector{3, 7}));
  EXPECT_EQ(cores_for(eight_cores(), 2, Nodes(3)).size(), 2);
  EXPECT_EQ(cores_for(eight_cores(), 8, Nodes(9)).size(), 8);
}

TEST(Binding, TheRanksOfANumaNodeShareTheCoresNearTheirGpus) {
  const std::set even = {0, 2, 4, 6};
  const std::set odd = {1, 3, 5, 7};
  const Nodes near = {odd, even, odd};
  EXPECT_EQ(cores_for(eight_cores(), 0, near), (std::vector{1, 5}));
  EXPECT_EQ(cores_for(eight_cores(), 1, near), (std::vector{0, 4, 2, 6}));
  EXPECT_EQ(cores_for(eight_cores(), 2, near), (std::vector{3, 7}));
}

TEST(Binding, AllRanksShareEvenlyIfOneGpuHasNoCoreThatTheJobMayUse) {
  const Nodes near = {{1, 3, 5, 7}, {8, 9}};
  EXPECT_EQ(cores_for(eight_cores(), 0, near), (std::vector{0, 4, 2, 6}));
  EXPECT_EQ(cores_for(eight_cores(), 1, near), (std::vector{1, 5, 3, 7}));
}

}  // namespace
}  // namespace tbe::test
