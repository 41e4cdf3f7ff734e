#include "job/control/watchdog.h"

#include <gtest/gtest.h>

namespace tbe::test {
namespace {

// All have waited for as long as the timeout of 10 s.
std::vector<Watched> waiting(int ranks) {
  const Beat beat{"h", 1, 7, "training", true, 50, 10};
  return std::vector<Watched>(ranks, {Watched::State::kJoined, beat});
}

std::string culprit(const std::vector<Watched>& ranks) {
  const std::string text = find_stall(ranks, 10);
  return text.substr(0, text.find(". The job"));
}

TEST(Watchdog, ASilentRankIsBlamedBeforeOneThatDoesNotWaitAndThatBeforeOneThatIsBehind) {
  std::vector ranks = waiting(4);
  EXPECT_EQ(culprit(ranks),
            "all ranks wait at step 7, while training, so the network or a GPU has stalled");
  ranks[1].beat.meetings = 49;
  EXPECT_EQ(culprit(ranks), "rank 1 on h is behind at step 7, while training");
  ranks[2].beat.waiting = false;
  EXPECT_EQ(culprit(ranks), "rank 2 on h is late at step 7, while training");
  ranks[3].silent_seconds = 9;
  EXPECT_EQ(culprit(ranks), "rank 3 on h fell silent at step 7, while training");
}

TEST(Watchdog, ALostRackIsToldInAFewWords) {
  std::vector ranks = waiting(100);
  for (int rank = 36; rank < 100; ++rank) ranks[rank].silent_seconds = 10;
  EXPECT_TRUE(
      culprit(ranks).ends_with("rank 39 on h fell silent at step 7, while training; and 60 more"));
}

TEST(Watchdog, AllocatingMayTakeLongerUnlessAPeerWaitsForIt) {
  std::vector ranks = waiting(2);
  for (Watched& rank : ranks) rank.beat = {.phase = "allocating", .idle_seconds = 100};
  EXPECT_EQ(culprit(ranks), "");
  ranks[0].beat.waiting = true;
  EXPECT_EQ(culprit(ranks), "rank 1 is late at step 0, while allocating");
  ranks[0].state = Watched::State::kEnded;
  EXPECT_EQ(culprit(ranks), "");
  ranks[1].beat.idle_seconds = 200;
  EXPECT_EQ(culprit(ranks), "rank 1 is late at step 0, while allocating");
}

}  // namespace
}  // namespace tbe::test
