// Key tables against a reference that is built on a map.

#include "diagnostics/selftest/draws.h"
#include "diagnostics/selftest/key_reference.h"
#include "tests/support/keys.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(KeyProperty);

// Together, the four rounds take each optimizer with each kind of decay twice.
TEST_P(KeyProperty, KeysAndWeightsAgreeOnOneToFourRanks) {
  const char* wanted = std::getenv("TBE_SEEDS");
  const int count = wanted == nullptr ? 16 : std::stoi(wanted) / 2;
  for (int ranks = 1; ranks <= 4; ++ranks) {
    on_ranks(ranks, [&](const Comm& comm) {
      ScenarioOptions first{
          .seed = static_cast<uint64_t>(count * ranks), .runtime = runtime(), .keys = true};
      first.runtime.threads = 1 + ranks % 2;
      EXPECT_EQ(check_scenarios(first, count * (ranks + 1), comm).difference, "");
    });
  }
}

TEST_P(KeyProperty, HotKeysAgree) {
  on_ranks(2, [&](const Comm& comm) {
    EXPECT_EQ(
        check_scenarios({.runtime = runtime(), .large = true, .keys = true}, 1, comm).difference,
        "");
  });
}

// A stream of drifting keys through a table whose rows each count their key's uses.
class KeyStream {
 public:
  KeyStream(const TableConfig& table, uint64_t seed) : reference_(table), dice_(seed) {}

  // Every rank goes through the same draws.
  void advance(Embeddings& e) {
    IdList keys(1500);
    for (int64_t& key : keys) key = (start_ + dice_.below(dice_.one_in(2) ? 300 : 30'000)) << 20;
    start_ += 200;
    train_keys(e, keys);
    std::map<int64_t, int64_t> uses;
    for (const int64_t key : keys) ++uses[key];
    for (const int64_t key : reference_.update(uses)) weights_[key] = 0;
    for (const auto& [key, count] : uses) weights_[key] -= static_cast<float>(count);

    const IdList some(keys.begin(), keys.begin() + 100);
    if (dice_.one_in(5)) {
      e.erase_rows("t", some);
      for (const int64_t key : some) reference_.erase(key);
    } else if (dice_.one_in(4)) {
      e.write_rows("t", some, std::vector(some.size(), 7.0F));
      reference_.write({some.begin(), some.end()});
      for (const int64_t key : some) weights_[key] = 7;
    }
  }

  void check(Embeddings& e) {
    KeyHistory history = e.key_history("t");
    history.counters.clear();
    EXPECT_TRUE(history == reference_.history());
    std::vector<float> expected;
    expected.reserve(history.keys.size());
    for (const int64_t key : history.keys) expected.push_back(weights_[key]);
    EXPECT_TRUE(e.read_table("t") == expected);
  }

  KeyCounts counts() const { return reference_.counts(); }

 private:
  KeyReference reference_;
  Dice dice_;
  std::map<int64_t, float> weights_;
  int64_t start_ = 0;
};

// These tables have two partitions or no limit, and their indexes grow a part at a time. The job
// goes through checkpoints from each number of ranks to the next.
TEST_P(KeyProperty, ALongStreamHoldsTheSameKeysWhateverTheRanks) {
  for (int variant = 0; variant < 4; ++variant) {
    const Scratch scratch;
    Config config = with_keys(one_table(1, 1, variant == 1 ? Sharding::kHost : Sharding::kRow),
                              variant < 3 ? 8195 : 0);
    TableConfig& table = config.tables[0];
    table.eviction = variant == 1 ? Eviction::kLfu : Eviction::kLru;
    table.expire_steps = variant == 2 ? 7 : variant == 3 ? 9 : 0;
    table.min_count = variant == 3 ? 2 : 1;
    table.count_memory = 16 << 20;
    table.placement = variant == 2 ? Placement::kCached : Placement::kResident;
    std::vector streams(4, KeyStream(table, variant));
    for (const int ranks : {1, 3, 4}) {
      on_threads(ranks, [&](const Comm& comm) {
        Embeddings e(config, comm);
        if (ranks > 1) e.load(scratch.path("saved"));
        for (int step = 0; step < 7; ++step) streams[e.rank()].advance(e);
        streams[e.rank()].check(e);
        e.save(scratch.path("saved"));
      });
      std::fill(streams.begin() + 1, streams.end(), streams[0]);
    }
    EXPECT_TRUE(streams[0].counts().evicted > 0 || variant >= 2) << variant;
    EXPECT_EQ(streams[0].counts().expired > 0, variant >= 2) << variant;
  }
}

}  // namespace
}  // namespace tbe::test
