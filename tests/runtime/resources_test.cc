#include "runtime/device/resources.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <thread>

namespace tbe {
namespace {

HostView view(const std::string& host, std::vector<int> cores, double quota = 100) {
  return {host, std::move(cores), 8, quota, 1200};
}

TEST(Resources, RanksOnOneHostShareItsCoresAndMemory) {
  const std::vector<int> all = {0, 1, 2, 3, 4, 5, 6, 7};
  const std::vector ranks = {view("a", all), view("a", all), view("a", all), view("b", all)};
  EXPECT_EQ(share_of(ranks, 0).threads, 2);
  EXPECT_EQ(share_of(ranks, 0).memory, 400);
  EXPECT_EQ(share_of(ranks, 0).idle_cores, 0);
  EXPECT_EQ(share_of(ranks, 3).threads, 8);
  EXPECT_EQ(share_of(ranks, 3).memory, 1200);
}

TEST(Resources, PinnedRanksKeepToTheirMasksAndCountTheIdleCores) {
  const std::vector ranks = {view("a", {0}), view("a", {1, 2})};
  EXPECT_EQ(share_of(ranks, 0).threads, 1);
  EXPECT_EQ(share_of(ranks, 1).threads, 2);
  EXPECT_EQ(share_of(ranks, 1).idle_cores, 5);
}

TEST(Resources, AContainersQuotaLimitsTheThreads) {
  const Share share = share_of({view("a", {0, 1, 2, 3}, 2.5)}, 0);
  EXPECT_EQ(share.threads, 2);
  EXPECT_EQ(share.idle_cores, 0);
}

TEST(Resources, TheViewOfAHostFollowsTheAffinityMask) {
  const HostView free = look_at_host();
  std::jthread([&] {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(free.cores.back(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof(mask), &mask), 0);
    const HostView pinned = HostView::decode(look_at_host().encode());
    EXPECT_EQ(pinned.cores, std::vector{free.cores.back()});
    EXPECT_EQ(pinned.permitted_cores, free.permitted_cores);
  }).join();
}

}  // namespace
}  // namespace tbe
