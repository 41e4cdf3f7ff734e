#include <array>
#include <future>

#include "runtime/comm/peers.h"
#include "runtime/comm/subgroup.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"

namespace tbe::test {
namespace {

// Under mpirun, the largest of these messages is far over the limit of one MPI call.
TEST(Communicators, UnevenEmptyAndLargeMessagesArriveWhole) {
  const auto message = [](int from, int to) {
    std::string text((from + 2 * to) % 3 * 50'001, 0);
    for (size_t i = 0; i < text.size(); ++i) text[i] = static_cast<char>(i % 251 + 7 * from + to);
    return text;
  };
  on_ranks(4, [&](const Comm& comm) {
    std::vector<std::string> parts(4);
    for (int to = 0; to < 4; ++to) parts[to] = message(comm->rank(), to);
    parts = Peers(comm).exchange(parts);
    for (int from = 0; from < 4; ++from) EXPECT_TRUE(parts[from] == message(from, comm->rank()));
  });
}

TEST(Communicators, AllReduceAddsInRankOrderOnEveryRank) {
  on_ranks(3, [](const Comm& comm) {
    for (const size_t count : {0, 1, 2, 1001}) {
      const std::array terms = {1e8F, -1e8F, 0.25F};
      std::vector<float> values(count, terms[comm->rank()]);
      comm->all_reduce(values, Stream::kCompute);
      EXPECT_EQ(values, std::vector(count, 0.25F));
    }
  });
}

TEST(Communicators, SubgroupsExchangeAmongTheirOwnRanksInTheirOwnOrder) {
  on_ranks(4, [](const Comm& comm) {
    const bool is_alone = comm->rank() == 1;
    const Comm group =
        std::make_shared<Subgroup>(*comm, is_alone ? std::vector{1} : std::vector{3, 0, 2});
    using Texts = std::vector<std::string>;
    EXPECT_EQ(Peers(group).gather(std::to_string(comm->rank())),
              is_alone ? Texts{"1"} : (Texts{"3", "0", "2"}));
    Subgroup pair(*comm, {comm->rank() % 2, comm->rank() % 2 + 2});
    std::vector<float> values(3, static_cast<float>(comm->rank()));
    pair.all_reduce(values, Stream::kCompute);
    EXPECT_EQ(values, std::vector<float>(3, comm->rank() % 2 == 0 ? 2 : 4));
  });
}

TEST(Communicators, StartedCallsKeepTheirOrderAmongTheOthers) {
  on_ranks(3, [](const Comm& comm) {
    std::vector<std::vector<float>> all(12);
    for (size_t i = 0; i < all.size(); ++i) all[i].assign(1 + 3000 * i, static_cast<float>(i));
    for (size_t i = 0; i < all.size(); ++i) {
      (i + comm->rank()) % 7 == 0 ? comm->all_reduce(all[i], Stream::kCompute)
                                  : comm->start_all_reduce(all[i], Stream::kCompute);
    }
    comm->finish(Stream::kCompute);
    for (size_t i = 0; i < all.size(); ++i)
      EXPECT_EQ(all[i], std::vector(1 + 3000 * i, static_cast<float>(3 * i)));
  });
}

TEST(Overlap, AStartedCallGoesOnWithoutItsCaller) {
  std::promise<void> summed;
  on_threads(2, [&](const Comm& comm) {
    std::vector<float> values(10, 1);
    if (comm->rank() == 0) {
      comm->start_all_reduce(values, Stream::kCompute);
      EXPECT_EQ(summed.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);
      comm->finish(Stream::kCompute);
    } else {
      comm->all_reduce(values, Stream::kCompute);
      summed.set_value();
    }
    EXPECT_EQ(values, std::vector(10, 2.0F));
  });
}

TEST(Deadlines, AStartedCallFailsWhenItIsFinished) {
  on_threads(2, [](const Comm& comm) {
    if (comm->rank() == 1) return;
    comm->set_timeout(0.1);
    std::vector<float> values(4);
    comm->start_all_reduce(values, Stream::kCompute);
    EXPECT_TRUE(fails(ErrorKind::kCommunication, {"waited 0.1 s for rank 1"},
                      [&] { comm->finish(Stream::kCompute); }));
  });
}

TEST(Deadlines, AWaitEndsWithTheNameOfTheLateRank) {
  on_threads(3, [](const Comm& comm) {
    if (comm->rank() == 2) return;
    comm->set_timeout(comm->rank() == 0 ? 0.5 : 60);
    Peers peers(comm);
    EXPECT_TRUE(fails(ErrorKind::kCommunication, {"rank 0 waited 0.5 s for rank", "2 and gave up"},
                      [&] { peers.barrier("first"); }));
    EXPECT_TRUE(fails(ErrorKind::kCommunication, {"gave up"}, [&] { peers.barrier("second"); }));
  });
}

TEST(Deadlines, AnAbortReachesThePeersWithItsReason) {
  on_threads(3, [](const Comm& comm) {
    if (comm->rank() == 1) return comm->abort("the disk is on fire");
    EXPECT_TRUE(fails(ErrorKind::kCommunication, {"rank 1 failed: the disk is on fire"},
                      [&] { Peers(comm).barrier("wait"); }));
  });
}

TEST(Deadlines, MessagesOfDifferentSizesAreAnErrorAndNoOverrun) {
  on_threads(2, [](const Comm& comm) {
    std::vector<float> values(4 + 4 * comm->rank());
    EXPECT_TRUE(fails(ErrorKind::kCommunication, {"wrong size"},
                      [&] { comm->all_reduce(values, Stream::kCompute); }));
  });
}

}  // namespace
}  // namespace tbe::test
