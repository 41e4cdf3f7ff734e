// How full the parts of a key table's index get. A part that overflows would make every probe there
// as long as the part.

#include <gtest/gtest.h>

#include "runtime/step/snapshot.h"
#include "sharding/planner.h"
#include "tests/support/keys.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

class KeyIndexes : public testing::Test {
 protected:
  static Config config_with(int64_t expire_steps) {
    return {.tables = {{.name = "t", .dim = 1, .ids = Ids::kKey, .expire_steps = expire_steps}},
            .runtime = {.backend = BackendType::kCpu, .threads = 1}};
  }

  void start(const Config& config) {
    context_ = std::make_unique<Context>(config, alone());
    engine_ = std::make_unique<Engine>(*context_, config, make_plan(config, context_->cluster()));
  }

  void train(const IdList& keys) {
    const IdList offsets = {0, std::ssize(keys)};
    const float gradient = 1;
    engine_->backward(engine_->prepare({keys, offsets}).wait(), {&gradient}).wait();
    engine_->update();
  }

  uint32_t most_keys_past_a_bucket() const {
    const KeyIndex& index = engine_->keys().shard(0)->view().index;
    return *std::max_element(index.passed, index.passed + index.home(~uint64_t{0}));
  }

  std::unique_ptr<Context> context_;
  std::unique_ptr<Engine> engine_;
};

TEST_F(KeyIndexes, ALoadOfOneShardAfterAnotherCrowdsNoPart) {
  const Scratch scratch;
  on_threads(3, [&](const Comm& comm) {
    Embeddings e(config_with(0), comm);
    e.set_keys("t", {keys_from(0, 60'000)});
    e.save(scratch.path("saved"));
  });
  start(config_with(0));
  KnownCheckpoints known;
  restore(*engine_, scratch.path("saved"), known, {});
  EXPECT_LT(most_keys_past_a_bucket(), 100);
}

TEST_F(KeyIndexes, KeysThatAllExpireAtOnceCrowdNoPart) {
  for (const int idle : {318, 330}) {
    engine_.reset();
    start(config_with(320));
    engine_->keys(0).set_history({keys_from(0, 50'000)});
    for (int step = 0; step < 360; ++step) {
      train(keys_from(-4000 * (step + 1), step < idle ? 0 : 4000));
      ASSERT_LT(most_keys_past_a_bucket(), 100) << idle << " " << step;
    }
  }
}

TEST_F(KeyIndexes, KeysWithAPatternCrowdNoPart) {
  start(config_with(0));
  for (const int shift : {0, 16, 32, 48}) {
    IdList keys = keys_from(1, 30'000);
    for (int64_t& key : keys) key <<= shift;
    train(keys);
    EXPECT_LT(most_keys_past_a_bucket(), 100) << shift;
  }
}

}  // namespace
}  // namespace tbe::test
