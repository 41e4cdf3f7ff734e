// The work and the bytes for each id do not grow with the ranks. Work is counted and not timed: the
// kernels of this program make a call at each basic block.

#include <fmt/format.h>

#include <atomic>
#include <barrier>

#include "base/random.h"
#include "config/names.h"
#include "tests/support/bags.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace {
std::atomic<int64_t> blocks;
}

// NOLINTNEXTLINE(*-reserved-identifier,*-identifier-naming): the compiler chooses the name
extern "C" void __sanitizer_cov_trace_pc() { blocks.fetch_add(1, std::memory_order_relaxed); }

namespace tbe::test {

std::vector<Target> targets() {
  return {{"cpu", BackendType::kCpu, Simd::kAuto}, {"cuda", BackendType::kCuda, Simd::kAuto}};
}

namespace {

constexpr int64_t kIdsOfARank = 8192;

struct WorkOfAnId {
  double routing = 0;
  double rest = 0;
  /// Of the ids that leave their rank.
  double bytes = 0;
};

// Every rank brings as many ids and holds as many rows, at any number of ranks.
WorkOfAnId count_a_step(Config config, int ranks, int64_t bag_size) {
  const int64_t rows = config.tables[0].rows *= ranks;
  const auto ids = static_cast<double>(kIdsOfARank * ranks);
  std::vector<double> laps;
  std::barrier lap(ranks, [&]() noexcept { laps.push_back(blocks.exchange(0) / ids); });
  std::atomic<double> sent = 0;
  on_threads(ranks, [&](const Comm& comm) {
    Embeddings embeddings(config, comm);
    BagList bags(kIdsOfARank / bag_size);
    for (int64_t i = 0; i < kIdsOfARank; ++i)
      bags[i / bag_size].push_back(static_cast<int64_t>(random_bits(comm->rank(), i) % rows));
    std::vector<float> values(bags.size() * embeddings.output_dim());
    const auto end_lap = [&] {
      embeddings.steps();  // it waits for a GPU
      lap.arrive_and_wait();
    };
    sent -= figure(embeddings, "tbe_exchanged_bytes_total", "sent");
    end_lap();
    Ticket ticket = embeddings.prepare(OwnedBatch(bags).view());
    end_lap();
    embeddings.forward(ticket, values);
    embeddings.backward(std::move(ticket), values);
    end_lap();
    sent += figure(embeddings, "tbe_exchanged_bytes_total", "sent");
  });
  const WorkOfAnId work{laps.at(1), laps.at(2), sent / (ids * (1 - 1.0 / ranks))};
  fmt::print("{:>2} ranks, bags of {:>2}: {:.1f} blocks to route, {:.1f} more, {:.1f} bytes\n",
             ranks, bag_size, work.routing, work.rest, work.bytes);
  return work;
}

TBE_SUITE_ON_TARGETS(Work);

TEST_P(Work, AnIdCostsTheSameAtAnyNumberOfShards) {
  const Config config = one_table(1 << 15, 16);
  const WorkOfAnId few = count_a_step(config, 2, 1);
  ASSERT_GT(std::min(few.routing, few.rest), 1);
  for (const int ranks : {16, 64}) {
    const WorkOfAnId many = count_a_step(config, ranks, 1);
    EXPECT_LT(many.routing, 1.1 * few.routing);
    EXPECT_LT(many.rest, 1.1 * few.rest);
    EXPECT_LT(many.bytes, 1.1 * few.bytes);
  }
}

// More shards cut a long bag into more pieces, until each id is a piece, as in a bag of one.
TEST_P(Work, AnIdOfALongBagNeverCostsMoreThanOneAlone) {
  const Config config = one_table(1 << 15, 16);
  const WorkOfAnId alone = count_a_step(config, 2, 1);
  for (const int ranks : {2, 16, 64}) {
    const WorkOfAnId work = count_a_step(config, ranks, 16);
    EXPECT_LT(work.routing, alone.routing);
    EXPECT_LT(work.rest, alone.rest);
    EXPECT_LT(work.bytes, alone.bytes);
  }
}

}  // namespace
}  // namespace tbe::test
