// The library's metrics against work that is counted by hand.

#include <algorithm>
#include <thread>

#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Metrics);

void step(Embeddings& embeddings, const BagList& bags, float gradient, bool update = true) {
  std::vector<float> output(bags.size() / embeddings.feature_count() * embeddings.output_dim());
  embeddings.backward(embeddings.forward(OwnedBatch(bags).view(), output),
                      std::vector(output.size(), gradient), update);
}

TEST_P(Metrics, CountWhatEachShardDoes) {
  on_ranks(2, [](const Comm& comm) {
    Config config = one_table(8, 4);
    config.tables[0].placement = Placement::kCached;
    config.cache.fraction = 0.5;
    config.tables.push_back({.name = "u", .rows = 3, .dim = 2, .sharding = Sharding::kRow});
    config.runtime.bad_ids = BadIds::kSkip;
    config.optimizer.warmup_steps = 8;
    Embeddings embeddings(config, comm);
    const bool first = comm->rank() == 0;
    const bool has_even_u = embeddings.view("u").first_row == 0;
    // Rank 0 holds the even rows of t, and has lines for two of them.
    const BagList bags = first ? BagList{{0, 2, 2}, {1}, {0}, {7, -1}} : BagList{{2, 9}, {1, 1}};
    step(embeddings, bags, 1);
    step(embeddings, bags, first ? 1 : NAN);
    step(embeddings, bags, 1, false);
    step(embeddings, first ? BagList{{4}, {}} : BagList{}, 1);

    EXPECT_EQ(figure(embeddings, "tbe_steps_total"), 3);
    EXPECT_EQ(figure(embeddings, "tbe_skipped_updates_total"), 1);
    EXPECT_EQ(figure(embeddings, "tbe_learning_rate"), 2.0 / 8);
    EXPECT_EQ(figure(embeddings, "tbe_samples_total"), first ? 7 : 3);
    EXPECT_EQ(figure(embeddings, "tbe_table_lookups_total", "t"), first ? 3 * 4 + 1 : 3);
    EXPECT_EQ(figure(embeddings, "tbe_table_lookups_total", "u"), has_even_u ? 3 : 6);
    EXPECT_EQ(figure(embeddings, "tbe_table_updated_rows_total", "t"), first ? 2 + 3 : 2);
    EXPECT_EQ(figure(embeddings, "tbe_table_updated_rows_total", "u"), 2);
    EXPECT_EQ(figure(embeddings, "tbe_table_bad_ids_total", "t"), first ? 0 : 3);
    EXPECT_EQ(figure(embeddings, "tbe_table_bad_ids_total", "u"), first ? 6 : 0);
    EXPECT_EQ(figure(embeddings, "tbe_cache_hits_total"), first ? 4 : 2);
    EXPECT_EQ(figure(embeddings, "tbe_cache_misses_total"), first ? 3 : 1);
    EXPECT_EQ(figure(embeddings, "tbe_table_bytes", "u"), (has_even_u ? 16 : 8) + 4);  // and marks
    EXPECT_EQ(figure(embeddings, "tbe_table_bytes", "offload"), 4 * 16);
    EXPECT_GE(figure(embeddings, "tbe_memory_bytes", "offload"), 4 * 16);
  });
}

TEST_P(Metrics, CountDistinctRowsInLargeBatchesAndEvictions) {
  for (const int64_t dim : {3, 16, 128}) {
    Config config = one_table(1000, dim);
    config.runtime.threads = 2;
    config.tables[0].placement = Placement::kCached;
    config.cache.fraction = 0.001;
    Embeddings embeddings(config, alone());
    IdList ids(9000);
    for (int64_t i = 0; i < 9000; ++i) ids[i] = i % 2 == 0 ? 5 : i % 700;
    for (const IdList& bag : {IdList{998}, IdList{999}, ids}) step(embeddings, {bag}, 1);
    EXPECT_EQ(figure(embeddings, "tbe_table_updated_rows_total"), 2 + 350);
    EXPECT_EQ(figure(embeddings, "tbe_cache_evictions_total"), 2);
  }
}

TEST_P(Metrics, CountTheBadIdsOfARefusedBatch) {
  Embeddings embeddings(one_table(2, 1), alone());
  EXPECT_TRUE(fails(ErrorKind::kInput, {"id 5"}, [&] { step(embeddings, {{5, 0, 6}}, 1); }));
  step(embeddings, {{1}}, 1);
  EXPECT_EQ(figure(embeddings, "tbe_table_bad_ids_total"), 2);
  EXPECT_EQ(figure(embeddings, "tbe_table_lookups_total"), 1);
}

TEST_P(Metrics, CountTheBytesOfIdsVectorsAndGradients) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(2, 100), comm);
    const auto bytes_of = [&](size_t samples) {
      const double before = figure(embeddings, "tbe_exchanged_bytes_total", "sent");
      step(embeddings, BagList(comm->rank() == 0 ? samples : 0, {1}), 1);
      return figure(embeddings, "tbe_exchanged_bytes_total", "sent") - before;
    };
    const double for_none = bytes_of(0);
    // Rank 0 sends an offset, an id and a gradient for each sample, and rank 1 a vector.
    EXPECT_EQ(bytes_of(10) - for_none, comm->rank() == 0 ? 10 * 408 : 10 * 400);
    EXPECT_GT(figure(embeddings, "tbe_peer_wait_seconds_total"), 0);
  });
}

TEST_P(Metrics, ObserveEachPhaseOnceAStep) {
  Embeddings embeddings(one_table(2, 1), alone());
  for (int i = 1; i <= 5 * 9; ++i) step(embeddings, {{1}}, 1, i % 9 == 0);
  embeddings.metrics();
  // A GPU times a step only now and then, for all since the last.
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  step(embeddings, {{1}}, 1);
  for (const char* phase :
       {"id_exchange", "lookup", "output_exchange", "gradient_exchange", "update"}) {
    EXPECT_EQ(figure(embeddings, "tbe_phase_seconds_count", phase), 6) << phase;
    EXPECT_GT(figure(embeddings, "tbe_phase_seconds_sum", phase), 0) << phase;
  }
  EXPECT_TRUE(std::isnan(figure(embeddings, "tbe_phase_seconds_count", "dense_model")));
}

TEST_P(Metrics, CountCheckpointsAndNothingThatOneBrings) {
  const Scratch scratch;
  Embeddings earlier(one_table(2, 1), alone());
  step(earlier, {{1}}, NAN);
  EXPECT_TRUE(std::isnan(figure(earlier, "tbe_checkpoint_age_seconds")));
  earlier.save(scratch.path("saved"));
  EXPECT_THROW(earlier.save("/dev/null/saved"), Error);
  EXPECT_EQ(figure(earlier, "tbe_checkpoint_duration_seconds_count"), 1);
  EXPECT_EQ(figure(earlier, "tbe_checkpoint_failures_total"), 1);
  const double age = figure(earlier, "tbe_checkpoint_age_seconds");
  EXPECT_GT(figure(earlier, "tbe_checkpoint_age_seconds"), age);

  Embeddings later(one_table(2, 1), alone());
  later.load(scratch.path("saved"));
  EXPECT_EQ(later.skips().count, 1);
  EXPECT_EQ(figure(later, "tbe_skipped_updates_total"), 0);
}

}  // namespace
}  // namespace tbe::test
