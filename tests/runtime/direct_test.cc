#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>
#include <future>
#include <nlohmann/json.hpp>

#include "base/descriptor.h"
#include "runtime/comm/peers.h"
#include "runtime/comm/rank_environment.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"

namespace tbe::test {
namespace {

// The ranks are threads, of which so many count as one host.
Rendezvous rendezvous_over(const Comm& comm, int on_a_host) {
  return {.rank = comm->rank(),
          .size = comm->size(),
          .all_gather = [comm](const std::string& own) { return Peers(comm).gather(own); },
          .interfaces = {"lo"},
          .host = std::to_string(comm->rank() / on_a_host)};
}

class Direct : public testing::TestWithParam<int> {
 protected:
  static void SetUpTestSuite() { claim_rank(); }

  // A rank's communicator lasts until all have run `body`, unless that resets it.
  static void on_linked(int count, const std::function<void(Comm&)>& body) {
    on_threads(count, [&](const Comm& threads) {
      Comm linked = direct_communicator(rendezvous_over(threads, GetParam()));
      body(linked);
      Peers(threads).barrier("the end");
    });
  }
};

INSTANTIATE_TEST_SUITE_P(RanksOfAHost, Direct, testing::Values(1, 2, 4));

TEST_P(Direct, MessagesOfAnySizeArriveWholeAndInOrder) {
  constexpr std::array<size_t, 5> kSizes = {0, 1, 4099, 70'001, 2'500'003};
  const auto message = [&](int round, int from, int to) {
    std::string text(kSizes[(round + from + 2 * to) % kSizes.size()], 0);
    for (size_t i = 0; i < text.size(); ++i) text[i] = static_cast<char>(i % 251 + 7 * from + to);
    return text;
  };
  on_linked(4, [&](const Comm& comm) {
    for (int round = 0; round < 5; ++round) {
      std::vector<std::string> parts(4);
      for (int to = 0; to < 4; ++to) parts[to] = message(round, comm->rank(), to);
      parts = Peers(comm).exchange(parts);
      for (int from = 0; from < 4; ++from)
        EXPECT_TRUE(parts[from] == message(round, from, comm->rank()));
    }
  });
}

TEST_P(Direct, WhatARankSentBeforeItEndedStillArrives) {
  std::promise<void> ended;
  on_linked(2, [&](Comm& comm) {
    const bool sends = comm->rank() == 1;
    std::string text = sends ? "last words" : "..........";
    const std::array<Extent, 2> none{};
    const std::array<Extent, 2> all = {{{0, text.size()}, {0, text.size()}}};
    if (!sends) ended.get_future().wait();
    EXPECT_EQ(comm->failure(), "");
    comm->all_to_all(text.data(), sends ? all : none, text.data(), sends ? none : all,
                     Stream::kCompute);
    EXPECT_EQ(text, "last words");
    if (!sends) return;
    comm.reset();
    ended.set_value();
  });
}

TEST_P(Direct, ARankThatIsGoneIsNamedAtOnce) {
  on_linked(4, [](Comm& comm) {
    if (comm->rank() != 1) {
      EXPECT_TRUE(
          fails(ErrorKind::kCommunication, {"lost rank 1"}, [&] { Peers(comm).barrier("wait"); }));
    }
    comm.reset();
  });
}

TEST_P(Direct, ALateRankIsNamedToAllAtTheFirstDeadline) {
  on_linked(3, [](const Comm& comm) {
    if (comm->rank() == 2) return;
    comm->set_timeout(comm->rank() == 0 ? 0.3 : 600);
    for (const char* call : {"first", "second"}) {
      EXPECT_TRUE(fails(ErrorKind::kCommunication,
                        {"rank 0 waited 0.3 s for rank", "2 and gave up"},
                        [&] { Peers(comm).barrier(call); }));
    }
  });
}

TEST_P(Direct, TheReasonOfAnAbortOutrunsTheEndOfItsRank) {
  on_linked(4, [](Comm& comm) {
    if (comm->rank() == 1) {
      comm->abort("the disk is on fire");
    } else {
      std::vector<float> values(1 << 21);
      EXPECT_TRUE(fails(ErrorKind::kCommunication, {"rank 1 failed: the disk is on fire"},
                        [&] { comm->all_reduce(values, Stream::kCompute); }));
    }
    comm.reset();
  });
}

TEST_P(Direct, MessagesOfDifferentSizesAreAnErrorAndNoOverrun) {
  on_linked(2, [](const Comm& comm) {
    std::vector<float> values(4 + 4 * comm->rank());
    EXPECT_TRUE(fails(ErrorKind::kCommunication, {"wrong size"},
                      [&] { comm->all_reduce(values, Stream::kCompute); }));
  });
}

Descriptor connect_to_loopback(uint16_t port) {
  Descriptor made(socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  const bool connected =
      connect(made.number(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  return connected ? std::move(made) : Descriptor();
}

// It sees each card before the peers do, and may change it.
Rendezvous with_cards(const Comm& threads, int on_a_host,
                      const std::function<void(nlohmann::json&)>& see) {
  Rendezvous rendezvous = rendezvous_over(threads, on_a_host);
  rendezvous.all_gather = [=, gather = rendezvous.all_gather](const std::string& own) {
    if (!own.starts_with('{')) return gather(own);
    nlohmann::json card = nlohmann::json::parse(own);
    see(card);
    std::vector<std::string> all = gather(card.dump());
    all[threads->rank()] = own;
    return all;
  };
  return rendezvous;
}

class Meetings : public Direct {};

TEST_F(Meetings, StrangersAreNotAdmittedAndThePortClosesAfterwards) {
  on_threads(2, [](const Comm& threads) {
    uint16_t port = 0;
    Descriptor silent;
    Descriptor impostor;
    const Comm linked = direct_communicator(with_cards(threads, 1, [&](const nlohmann::json& card) {
      port = card["addresses"][0][1];
      silent = connect_to_loopback(port);
      impostor = connect_to_loopback(port);
      const std::array<int64_t, 3> hello = {12, 34, 1 - threads->rank()};
      EXPECT_EQ(write(impostor.number(), hello.data(), sizeof(hello)), sizeof(hello));
    }));
    EXPECT_EQ(Peers(linked).gather(std::to_string(threads->rank())),
              (std::vector<std::string>{"0", "1"}));
    EXPECT_FALSE(connect_to_loopback(port));
  });
}

TEST_F(Meetings, AJobOnOneHostOpensNoPort) {
  on_threads(2, [](const Comm& threads) {
    direct_communicator(with_cards(
        threads, 2, [](const nlohmann::json& card) { EXPECT_TRUE(card["addresses"].empty()); }));
  });
}

TEST_F(Meetings, AnAddressThatGreetsWronglyIsNamedAndGetsNoSecret) {
  on_threads(2, [](const Comm& threads) {
    Rendezvous rendezvous =
        with_cards(threads, 1, [](nlohmann::json& card) { card["greeting"][0] = 0; });
    rendezvous.timeout_seconds = 5;
    EXPECT_TRUE(fails(ErrorKind::kCommunication,
                      {"cannot connect", "127.0.0.1", "GLOO_SOCKET_IFNAME"},
                      [&] { direct_communicator(rendezvous); }));
  });
}

TEST_F(Meetings, AnInterfaceThatOneRankLacksIsNamedOnAll) {
  on_threads(2, [](const Comm& threads) {
    Rendezvous rendezvous = rendezvous_over(threads, 1);
    if (threads->rank() == 1) rendezvous.interfaces = {"ib7"};
    EXPECT_TRUE(fails(ErrorKind::kCommunication, {"rank 1 cannot listen", "no address on ib7"},
                      [&] { direct_communicator(rendezvous); }));
  });
}

}  // namespace
}  // namespace tbe::test
