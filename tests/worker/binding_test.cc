#include "worker/binding.h"

#include <gtest/gtest.h>

namespace tbe::test {
namespace {

TEST(Binding, ARankGetsWholeCoresOfOnePackage) {
  // Two packages of two cores, numbered across the packages and then across the hardware threads.
  std::vector<Core> cores(8);
  for (int n = 0; n < 8; ++n) cores[n] = {n % 2, n / 2 % 2, n};
  EXPECT_EQ(cores_for(cores, 0, 2), (std::vector{0, 4, 2, 6}));
  EXPECT_EQ(cores_for(cores, 3, 4), (std::vector{3, 7}));
  EXPECT_EQ(cores_for(cores, 2, 3).size(), 2);
  EXPECT_EQ(cores_for(cores, 8, 9).size(), 8);
}

}  // namespace
}  // namespace tbe::test
