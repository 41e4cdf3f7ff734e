// Exchanges that are narrowed, or that overlap with the caller's work.

#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Exchanges);

TEST_P(Exchanges, OnlyWhatLeavesARankIsRoundedToTheNearest) {
  constexpr float kValue = 1 + 0x1p-8F + 0x1p-11F + 0x1p-20F;
  for (const auto& each : {std::pair(Precision::kFp16, 1 + 0x1p-8 + 0x1p-10),
                           std::pair(Precision::kBf16, 1 + 0x1p-7)}) {
    on_ranks(3, [&](const Comm& comm) {
      for (const Pooling pooling : {Pooling::kSum, Pooling::kNone}) {
        Config config = one_table(3, 3);
        config.tables[0].pooling = pooling;
        config.runtime.exchange_precision = each.first;
        Embeddings embeddings(config, comm);
        embeddings.write_table("t", std::vector(9, kValue));
        std::vector expected(9, each.second);
        std::fill_n(expected.begin() + 3 * comm->rank(), 3, kValue);
        EXPECT_TRUE(close(look_up(embeddings, {{0}, {1}, {2}}), expected, 0));

        embeddings.write_table("t", std::vector(9, 0.0F));
        take_step(embeddings, comm->rank() == 1 ? BagList{{0}, {1}, {2}} : BagList{}, -kValue);
        expected.assign(9, each.second);
        std::fill_n(expected.begin() + 3, 3, kValue);
        EXPECT_TRUE(close(embeddings.read_table("t"), expected, 0));
      }
    });
  }
}

TEST_P(Exchanges, AGradientThatWouldOverflowOnItsWaySkipsTheUpdateUnlessItIsClipped) {
  on_ranks(2, [](const Comm& comm) {
    Config config = one_table(2, 1);
    config.runtime.exchange_precision = Precision::kFp16;
    Embeddings embeddings(config, comm);
    const BagList bags = {{1 - comm->rank()}};
    take_step(embeddings, bags, comm->rank() == 0 ? 1 : -65520);
    EXPECT_TRUE(close(embeddings.read_table("t"), {0, 0}, 0));
    EXPECT_NE(embeddings.skips().latest.find("rank 1 was not finite in fp16"), std::string::npos);
    take_step(embeddings, bags, comm->rank() == 0 ? 65500 : 65504);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-65504, -65504}, 0));
    embeddings.set_hyperparameters({.max_gradient = 4});
    take_step(embeddings, bags, -1e6);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-65500, -65500}, 0));
    embeddings.set_hyperparameters({.max_gradient = 1e5});
    take_step(embeddings, bags, -1e6);
    EXPECT_EQ(embeddings.skips().count, 2);
  });
}

TEST_P(Exchanges, BytesAreRefusedAndOneRankGetsAWarning) {
  Config config = one_table(2, 1);
  config.runtime.exchange_precision = Precision::kFp16;
  Embeddings embeddings(config, alone());
  EXPECT_NE(embeddings.warnings().back().find("no effect on one rank"), std::string::npos);
  take_step(embeddings, {{0}}, 1e6);
  EXPECT_EQ(embeddings.steps(), 1);
  config.runtime.exchange_precision = Precision::kInt8;
  EXPECT_TRUE(fails(ErrorKind::kConfig, {"exchange_precision must be"},
                    [&] { const Embeddings refused(config, alone()); }));
}

// Rank 0 asks for rows of rank 1. The bags of two ids, and those of a bad id, share nothing.
TEST_P(Exchanges, BagsOfTheSameSingleIdTravelOnce) {
  on_ranks(2, [](const Comm& comm) {
    Config config = one_table(6, 5);
    config.tables[0].pooling = Pooling::kMean;
    config.runtime.deduplicate_ids = true;
    config.runtime.bad_ids = BadIds::kSkip;
    Embeddings embeddings(config, comm);
    const auto rows = [](std::initializer_list<double> values) {
      std::vector<double> all;
      for (const double value : values) all.insert(all.end(), 5, value);
      return all;
    };
    const std::vector table = rows({0, 10, 20, 30, 40, 50});
    embeddings.write_table("t", std::vector<float>(table.begin(), table.end()));
    const auto own = [&](const BagList& bags) { return comm->rank() == 0 ? bags : BagList(); };
    const BagList bags = own({{3}, {1}, {3}, {3, 1}, {}, {7}, {3}, {7}, {1}});
    std::vector<float> output(bags.size() * 5);
    std::vector<float> gradient;
    for (size_t b = 0; b < bags.size(); ++b) gradient.insert(gradient.end(), 5, 1 << b);
    embeddings.backward(embeddings.forward(OwnedBatch(bags).view(), output), gradient);
    if (comm->rank() == 0) {
      EXPECT_TRUE(close(output, rows({30, 10, 30, 20, 0, 0, 30, 0, 10}), 0));
      EXPECT_EQ(embeddings.bad_ids(), 2);
    }
    EXPECT_TRUE(close(embeddings.read_table("t"),
                      rows({0, 10 - (2 + 4 + 256), 20, 30 - (1 + 4 + 4 + 64), 40, 50}), 0));

    const auto bytes_of = [&](size_t repeats) {
      const double before = figure(embeddings, "tbe_exchanged_bytes_total", "sent");
      take_step(embeddings, own(BagList(repeats, {5})), 1);
      return figure(embeddings, "tbe_exchanged_bytes_total", "sent") - before;
    };
    EXPECT_EQ(bytes_of(1), bytes_of(30));
    EXPECT_LT(bytes_of(1000) - bytes_of(1), 1000);
    EXPECT_EQ(embeddings.read_table("t").back(), 50 - 1032);
  });
}

TEST_P(Exchanges, DeduplicationIsRefusedOrWarnedOfWhereItCannotWork) {
  Config config = one_table(2, 1);
  config.runtime.deduplicate_ids = true;
  const auto start = [&] { return Embeddings(config, alone()).warnings().at(0); };
  EXPECT_NE(start().find("has no effect"), std::string::npos);
  config.runtime.exchange_precision = Precision::kFp16;
  EXPECT_TRUE(fails(ErrorKind::kConfig, {"deduplicate_ids", "bf16"}, start));
}

TEST_P(Exchanges, RepeatedIdsWithoutPoolingTravelOnce) {
  on_ranks(3, [](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      Config config = one_table(6, 3, sharding);
      config.tables[0].pooling = Pooling::kNone;
      config.runtime.deduplicate_ids = true;
      Embeddings embeddings(config, comm);
      const auto bytes_of = [&](const IdList& ids) {
        const double before = figure(embeddings, "tbe_exchanged_bytes_total", "sent");
        std::vector<float> output(3 * ids.size());
        embeddings.backward(embeddings.forward(OwnedBatch({ids}).view(), output),
                            std::vector(output.size(), 1.0F));
        return figure(embeddings, "tbe_exchanged_bytes_total", "sent") - before;
      };
      EXPECT_EQ(bytes_of({5, 2, 5, 5, 2, 5, 5, 5}), bytes_of({5, 2}));
      EXPECT_TRUE(close(embeddings.read_rows("t", IdList{2, 5}), {-9, -9, -9, -21, -21, -21}, 0));
    }
  });
}

// All outputs, and then the table. Every third step only accumulates.
std::vector<float> steps_in_halves(const Config& config, const Comm& comm, bool in_halves) {
  Embeddings embeddings(config, comm);
  std::vector<float> results;
  for (int64_t step = 0; step < 6; ++step) {
    BagList bags((step + comm->rank()) % 4);
    for (int64_t b = 0; b < std::ssize(bags); ++b) bags[b] = {b, (step * 7 + b) % 20, 19};
    std::vector<float> output(bags.size() * 5);
    const bool update = step % 3 != 1;
    if (in_halves) {
      embeddings.start_prepare(OwnedBatch(bags).view());
      embeddings.start_forward(embeddings.wait(), output);
      embeddings.start_backward(embeddings.wait(), output, update);
      EXPECT_FALSE(embeddings.wait());
    } else {
      embeddings.backward(embeddings.forward(OwnedBatch(bags).view(), output), output, update);
    }
    results.insert(results.end(), output.begin(), output.end());
  }
  std::ranges::copy(embeddings.read_table("t"), std::back_inserter(results));
  return results;
}

TEST_P(Exchanges, CallsInTwoHalvesGiveTheBitsOfWholeOnes) {
  for (const int ranks : {1, 3}) {
    on_ranks(ranks, [](const Comm& comm) {
      for (const Sharding sharding : kEveryKind) {
        Config config = one_table(20, 5, sharding, OptimizerType::kAdagrad);
        config.tables[0].init_range = 1;
        if (sharding == Sharding::kRow) {
          config.tables[0].placement = Placement::kCached;
          config.runtime.exchange_precision = Precision::kBf16;
        }
        const std::vector whole = steps_in_halves(config, comm, false);
        EXPECT_EQ(steps_in_halves(config, comm, true), whole);
      }
    });
  }
}

TEST_P(Exchanges, AStartedCallRefusesOthersAndMayBeAbandoned) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(2, 1), comm);
    EXPECT_TRUE(fails(ErrorKind::kInput, {"none to wait for"}, [&] { embeddings.wait(); }));
    const OwnedBatch batch(BagList{{1 - comm->rank()}});
    const std::vector<float> gradient = {2};
    embeddings.start_backward(embeddings.prepare(batch.view()), gradient);
    if (comm->rank() == 0) embeddings.wait();
    EXPECT_TRUE(
        fails(ErrorKind::kInput, {"wait for it first"}, [&] { embeddings.read_table("t"); }));
    EXPECT_TRUE(fails(ErrorKind::kInput, {"wait for it first"},
                      [&] { embeddings.set_hyperparameters({.learning_rate = 5}); }));
    if (comm->rank() == 1) embeddings.wait();
    EXPECT_TRUE(close(embeddings.read_table("t"), {-2, -2}, 0));
    embeddings.start_prepare(batch.view());
  });
}

}  // namespace
}  // namespace tbe::test
