// Every kind of sharding and batches by feature, on cases that can be worked out by hand.

#include "config/names.h"
#include "runtime/comm/forwarding.h"
#include "runtime/step/engine.h"
#include "sharding/planner.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Shardings);

using Floats = std::vector<float>;

// The samples of rank 0.
BagList on_first(const Comm& comm, const BagList& bags) {
  return comm->rank() == 0 ? bags : BagList();
}

TEST_P(Shardings, SlicesKeepTheOrderOfTheColumnsOnAnyRanks) {
  on_ranks(4, [](const Comm& comm) {
    const Config config = one_table(1, 8, Sharding::kColumn);
    Context context(config, comm);
    Device& device = context.device();
    Plan plan = make_plan(config, context.cluster());
    plan.tables[0].ranks = {3, 1, 0, 2};
    Engine engine(context, config, plan);
    engine.rows(0, RowPart::kWeights).write_range(0, Floats{0, 1, 2, 3, 4, 5, 6, 7});
    const size_t bags = comm->rank() == 2 ? 1 : 0;
    const Buffer words(device, IdList{0, 1});
    const Buffer values(device, Floats{1, 2, 3, 4, 5, 6, 7, 8});
    const Buffer<float> output(device, 8);

    const Ticket ticket = engine.prepare({{words.data(), bags}, {words.data(), bags + 1}}).wait();
    engine.forward(ticket, output.data()).wait();
    engine.backward(ticket, {values.data()}).wait();
    engine.update();
    if (bags > 0) {
      EXPECT_EQ(device.download(output.data(), 8), (Floats{0, 1, 2, 3, 4, 5, 6, 7}));
    }
    EXPECT_EQ(engine.tables().shard(0).first_column, (IdList{4, 2, 6, 0}).at(comm->rank()));
    EXPECT_EQ(engine.rows(0, RowPart::kWeights).read_all(), Floats(8, -1));
  });
}

TEST_P(Shardings, SlicesShareOneStateForTheRow) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(9, 8, Sharding::kColumn, OptimizerType::kRowwiseAdagrad), comm);
    ASSERT_EQ(embeddings.shards("t").columns, 4);
    const Floats gradient = comm->rank() == 0 ? Floats{3, 0, 0, 0, 0, 0, 0, 4} : Floats();
    embeddings.backward(embeddings.prepare(OwnedBatch(on_first(comm, {{7}})).view()), gradient);
    EXPECT_EQ(embeddings.read_state("t", IdList{7}), Floats{25.0F / 8});
    const double root = std::sqrt(25.0 / 8);
    EXPECT_TRUE(
        close(embeddings.read_rows("t", IdList{7}), {-3 / root, 0, 0, 0, 0, 0, 0, -4 / root}));
  });
}

// Each slice sorts the ids in parts, and must give a row the same slot as the others do.
TEST_P(Shardings, SlicesAgreeWhateverTheirThreads) {
  constexpr int64_t kRows = 50'000;
  const auto state_after_a_step = [](const Comm& comm) {
    Config config = one_table(kRows, 2, Sharding::kColumn, OptimizerType::kRowwiseAdagrad);
    config.runtime.threads = config.runtime.backend == BackendType::kCpu ? 1 + 3 * comm->rank() : 1;
    Embeddings embeddings(config, comm);
    BagList bags;
    Floats gradient;
    for (int64_t b = 0; b < 20'000 && comm->rank() == 0; ++b) {
      bags.push_back({b * b % kRows});
      gradient.insert(gradient.end(), {static_cast<float>(b % 5), static_cast<float>(b % 3)});
    }
    embeddings.backward(embeddings.prepare(OwnedBatch(bags).view()), gradient);
    return embeddings.read_table_state("t");
  };
  on_ranks(2, [&](const Comm& comm) {
    EXPECT_EQ(state_after_a_step(comm), state_after_a_step(alone()));
  });
}

TEST_P(Shardings, Int8RowsAreNotSliced) {
  Config config = one_table(2, 8, Sharding::kColumn);
  config.tables[0].precision = Precision::kInt8;
  EXPECT_TRUE(fails(ErrorKind::kConfig, {"tables.t.sharding", "int8"},
                    [&] { Embeddings(config, alone()); }));
}

// Whether all ranks look up the same bits in their own copies.
bool copies_agree(Embeddings& embeddings, int64_t rows) {
  BagList all;
  for (int64_t row = 0; row < rows; ++row) all.push_back({row});
  const Floats own = look_up(embeddings, all);
  const std::string bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(float));
  return std::ranges::count(embeddings.gather("copies", bytes), bytes) == embeddings.world_size();
}

TEST_P(Shardings, ReplicasDoNotDriftAndUntouchedRowsDoNotMove) {
  on_ranks(3, [](const Comm& comm) {
    Config config = one_table(12, 3, Sharding::kReplicated, OptimizerType::kAdam);
    config.tables[0].init_range = 1;
    config.optimizer.learning_rate = 0.01;
    Embeddings embeddings(config, comm);
    take_step(embeddings, {{10}}, 1);
    const Floats before = embeddings.read_rows("t", IdList{0, 10, 11});
    for (int64_t step = 0; step < 1000; ++step) {
      const uint64_t bits = random_bits(comm->rank(), step);
      take_step(embeddings, {{static_cast<int64_t>(bits % 10), comm->rank()}},
                random_weight(bits, 0, 1));
    }
    EXPECT_TRUE(copies_agree(embeddings, 12));
    const Floats after = embeddings.read_rows("t", IdList{0, 10, 11});
    EXPECT_NE(after[0], before[0]);
    EXPECT_EQ(Floats(after.begin() + 3, after.end()), Floats(before.begin() + 3, before.end()));
  });
}

TEST_P(Shardings, ReplicasThatRanksWriteApartBecomeThoseOfTheFirst) {
  on_ranks(3, [](const Comm& comm) {
    for (const Placement placement : {Placement::kResident, Placement::kCached}) {
      Config config = one_table(2, 1, Sharding::kReplicated);
      config.tables[0].placement = placement;
      Embeddings embeddings(config, comm);
      const auto own = static_cast<float>(1 + comm->rank());
      take_step(embeddings, {{0}}, 1);
      embeddings.write_table("t", Floats{own, own});
      EXPECT_EQ(look_up(embeddings, {{0}, {1}}), (Floats{1, 1}));
      if (comm->rank() < 2) embeddings.write_range("t", RowPart::kWeights, 1, Floats{10 * own});
      EXPECT_EQ(embeddings.read_table("t"), (Floats{1, 10}));
      if (embeddings.gpu() >= 0 || placement == Placement::kCached) continue;
      auto* const weights = static_cast<float*>(embeddings.view("t").weights);
      for (const float factor : {100.0F, 200.0F}) {
        weights[0] = factor * own;
        EXPECT_EQ(look_up(embeddings, {{0}}), Floats{factor});
      }
    }
  });
}

TEST_P(Shardings, OnlyReplicasThatChangeAreExchanged) {
  on_ranks(2, [](const Comm& comm) {
    constexpr int64_t kRows = 300'000;
    Config config = one_table(kRows, 1, Sharding::kReplicated);
    config.tables[0].frozen = true;
    config.tables.push_back({.name = "u", .rows = 1, .dim = 1, .sharding = Sharding::kReplicated});
    Embeddings embeddings(config, comm);
    embeddings.write_table("t", Floats(kRows, static_cast<float>(1 + comm->rank())));
    embeddings.write_table("u", Floats{0});
    const BagList bags = {{kRows - 1}, {0}};
    EXPECT_EQ(look_up(embeddings, bags, 2), (Floats{1, 0}));
    embeddings.view("u");
    const double before = figure(embeddings, "tbe_exchanged_bytes_total");
    embeddings.backward(embeddings.prepare(OwnedBatch(bags).view()), Floats{1, 1});
    EXPECT_EQ(look_up(embeddings, bags, 2), (Floats{1, -2}));
    EXPECT_LT(figure(embeddings, "tbe_exchanged_bytes_total") - before, kRows / 10);
  });
}

TEST_P(Shardings, RanksThatRoundDifferentlyHoldNoReplicas) {
  if (GetParam().backend != BackendType::kCpu || GetParam().simd == Simd::kPortable)
    GTEST_SKIP() << "it needs two instruction sets";
  on_ranks(2, [](const Comm& comm) {
    Config config = one_table(2, 64, Sharding::kAuto);
    config.runtime.plan_batch_size = 100'000;
    ASSERT_EQ(Embeddings(config, comm).shards("t").sharding, Sharding::kReplicated);
    if (comm->rank() == 1) config.runtime.simd = Simd::kPortable;
    EXPECT_NE(Embeddings(config, comm).shards("t").sharding, Sharding::kReplicated);
    config.tables[0].sharding = Sharding::kReplicated;
    EXPECT_TRUE(fails(ErrorKind::kConfig, {"runtime.simd"}, [&] { Embeddings(config, comm); }));
  });
}

TEST_P(Shardings, ThePlanCountsTheBuffersThatOneTableMakesAllNeed) {
  on_ranks(4, [](const Comm& comm) {
    for (const Pooling pooling : {Pooling::kSum, Pooling::kNone}) {
      constexpr int64_t kBags = 64;
      constexpr int64_t kLength = 500;
      Config config = one_table(4, 1, Sharding::kReplicated);
      const Sharding other = pooling == Pooling::kSum ? Sharding::kColumn : Sharding::kRow;
      config.tables.push_back(
          {.name = "u", .rows = 4, .dim = 4, .pooling = pooling, .sharding = other});
      config.runtime.plan_batch_size = 4 * kBags;
      Context context(config, comm);
      const auto plan_with = [&](double bag_size) {
        config.tables[0].bag_size = bag_size;
        Plan plan = make_plan(config, context.cluster());
        if (other == Sharding::kColumn) plan.tables[1].ranks = {0, 1, 2, 3};
        return *reuse_plan(config, context.cluster(), plan.tables);
      };
      const double without_ids = plan_with(1).loads[comm->rank()].buffers;
      Engine engine(context, config, plan_with(kLength));
      BagList bags(kBags, IdList(kLength));
      bags.resize(2 * kBags, {0});
      const OwnedBatch batch(bags);
      const Buffer indices(context.device(), batch.indices);
      const Buffer offsets(context.device(), batch.offsets);
      const int64_t before = context.device().held(Memory::kDevice);
      std::vector<Ticket> tickets(3);
      for (Ticket& ticket : tickets) {
        ticket =
            engine.prepare({{indices.data(), indices.size()}, {offsets.data(), offsets.size()}})
                .wait();
      }
      EXPECT_LT(context.device().held(Memory::kDevice) - before,
                engine.plan().loads[comm->rank()].buffers - without_ids);
    }
  });
}

// It notes the bytes that this rank sends to the other host, of two with two ranks each.
class CableMeter final : public ForwardingCommunicator {
 public:
  using ForwardingCommunicator::ForwardingCommunicator;

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream stream) override {
    for (int peer = 0; peer < size(); ++peer) bytes += peer / 2 != rank() / 2 ? to[peer].size : 0;
    inner_->all_to_all(send, to, receive, from, stream);
  }
  void all_reduce(std::span<float> values, Stream stream) override {
    inner_->all_reduce(values, stream);
  }

  size_t bytes = 0;
};

TEST_P(Shardings, AHostSendsOneVectorForEachBagAcrossTheNetwork) {
  constexpr int64_t kBags = 50;
  on_threads(4, [](const Comm& comm) {
    const auto across = [&](Sharding sharding, int64_t dim) {
      const auto meter = std::make_shared<CableMeter>(comm);
      Embeddings embeddings(one_table(4, dim, sharding), meter);
      meter->bytes = 0;
      take_step(embeddings, BagList(kBags, {0, 1, 2, 3}), 1);
      std::array sum = {static_cast<double>(meter->bytes)};
      Peers(comm).sum(sum);
      EXPECT_EQ(embeddings.read_table("t"), Floats(4 * dim, -4 * kBags));
      return sum[0];
    };
    // The difference is the bytes of four more columns, there and back.
    EXPECT_EQ(across(Sharding::kHost, 8) - across(Sharding::kHost, 4), 2 * kBags * 2 * 16);
    EXPECT_EQ(across(Sharding::kRow, 8) - across(Sharding::kRow, 4), 4 * kBags * 2 * 2 * 16);
  });
}

TEST_P(Shardings, EachFeatureHasItsOwnNumberOfBags) {
  on_ranks(2, [](const Comm& comm) {
    Config config = one_table(8, 1, Sharding::kTable);
    config.tables[0].features = {"user", "item"};
    Embeddings embeddings(config, comm);
    embeddings.write_table("t", Floats{0, 1, 2, 3, 4, 5, 6, 7});
    const bool owns = embeddings.shards("t").ranks[0] == comm->rank();
    const OwnedBatch bags(owns ? BagList() : BagList{{5}, {1}, {2, 3}, {}});
    const IdList sizes = owns ? IdList{0, 0} : IdList{1, 3};
    Floats output(owns ? 0 : 4);
    Ticket ticket = embeddings.forward(Batch{bags.indices, bags.offsets, {}, {}, sizes}, output);
    EXPECT_EQ(output, owns ? Floats() : (Floats{5, 1, 5, 0}));
    EXPECT_EQ(ticket.feature_rows(), sizes);
    embeddings.backward(std::move(ticket), owns ? Floats() : Floats{7, 1, 2, 4});
    EXPECT_EQ(embeddings.read_table("t"), (Floats{0, 0, 0, 1, 4, -2, 6, 7}));

    for (const IdList& bad : {IdList{1}, IdList{-1, 1}, IdList{2, 1}}) {
      const Batch batch{bags.indices, bags.offsets, {}, {}, owns ? bad : sizes};
      EXPECT_TRUE(fails(ErrorKind::kInput, {bad[0] < 0 ? "-1 bags" : "batch_sizes"},
                        [&] { embeddings.prepare(batch); }));
    }
  });
}

TEST_P(Shardings, PaddingReadsAsZerosAndIsLeftOutOfMeansAndUpdates) {
  on_ranks(3, [](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      for (const int64_t padding : {-1, 1}) {
        Config config = one_table(3, 2, sharding);
        config.tables[0].pooling = Pooling::kMean;
        config.tables[0].padding_id = padding;
        Embeddings embeddings(config, comm);
        embeddings.write_table("t", Floats{2, 2, 9, 9, 4, 4});
        const Floats output = take_step(embeddings, {{0, padding, 2}, {padding}}, 2);
        EXPECT_EQ(output, (Floats{3, 3, 0, 0}));
        EXPECT_EQ(embeddings.read_table("t"), (Floats{-1, -1, 9, 9, 1, 1}));
        EXPECT_EQ(embeddings.bad_ids(), 0);
      }
    }
  });
}

TEST_P(Shardings, MetricsCountEachLookupAndRowOnce) {
  on_ranks(4, [](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      Embeddings embeddings(one_table(9, 4, sharding), comm);
      take_step(embeddings, {{8, comm->rank()}}, 1);
      const auto own = [&](const char* name, const std::string& label = "") {
        const double value = figure(embeddings, name, label);
        return std::isnan(value) ? 0 : value;
      };
      std::array all = {own("tbe_table_lookups_total"), own("tbe_table_updated_rows_total"),
                        own("tbe_table_info", name_of(sharding))};
      Peers(comm).sum(all);
      const auto shards = static_cast<double>(embeddings.shards("t").ranks.size());
      EXPECT_EQ(all, (std::array{8.0, 5.0, shards}));
    }
  });
}

}  // namespace
}  // namespace tbe::test
