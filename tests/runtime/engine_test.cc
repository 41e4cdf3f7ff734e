// Batches in which each feature has its own number of bags, its own pooling and its own place in
// the output.

#include "runtime/step/engine.h"

#include "diagnostics/selftest/draws.h"
#include "sharding/planner.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Engines);

constexpr int64_t kTableRows = 7;

Config draw_mixed_config(Dice& dice, Config config) {
  config.tables.resize(4, config.tables[0]);
  const bool all_pooled = dice.one_in(3);
  for (size_t t = 0; t < config.tables.size(); ++t) {
    TableConfig& table = config.tables[t];
    table.name = std::to_string(t);
    table.dim = dice.pick({1, 3, 4, 20});
    table.sharding = dice.pick({Sharding::kTable, Sharding::kRow});
    table.pooling =
        dice.pick({Pooling::kSum, Pooling::kMean, all_pooled ? Pooling::kSum : Pooling::kNone});
  }
  config.runtime.bad_ids = dice.pick({BadIds::kError, BadIds::kSkip});
  config.runtime.deduplicate_ids = dice.one_in(2);
  return config;
}

// One rank's batch. Each feature's output is a matrix, and those follow each other.
struct RaggedBatch {
  IdList bag_counts, indices, offsets = {0};
  std::vector<double> output;
  Floats gradient;

  // Takes the gradient off `after`, as SGD at a rate of 1 does.
  RaggedBatch(Dice& dice, const Config& config, const std::vector<Floats>& before,
              std::vector<std::vector<double>>& after) {
    const int64_t id_range = kTableRows + (config.runtime.bad_ids == BadIds::kSkip ? 1 : 0);
    for (size_t t = 0; t < config.tables.size(); ++t) {
      const TableConfig& table = config.tables[t];
      const auto add_row = [&](IdList ids) {
        std::erase(ids, kTableRows);
        const double share =
            table.pooling == Pooling::kMean ? 1 / static_cast<double>(ids.size()) : 1;
        for (int64_t c = 0; c < table.dim; ++c) {
          output.push_back(0);
          gradient.push_back(dice.signed_unit());
          for (const int64_t id : ids) {
            output.back() += share * before[t][id * table.dim + c];
            after[t][id * table.dim + c] -= share * gradient.back();
          }
        }
      };
      // No two tables in a row have the same number.
      bag_counts.push_back(t % 2 == 0 ? dice.pick({0, 2, 40}) : dice.pick({1, 5}));
      for (int64_t bag = 0; bag < bag_counts.back(); ++bag) {
        IdList ids(dice.pick({0, 1, 1, 3}));
        for (int64_t& id : ids) {
          indices.push_back(id = dice.below(id_range));
          if (table.pooling == Pooling::kNone) add_row({id});
        }
        offsets.push_back(std::ssize(indices));
        if (table.pooling != Pooling::kNone) add_row(ids);
      }
    }
  }
};

void check_ragged_steps(uint64_t seed, const Config& of_one_table, const Comm& comm) {
  Dice dice(seed);
  const Config config = draw_mixed_config(dice, of_one_table);
  Context context(config.runtime, comm);
  Device& device = context.device();
  Engine engine(context, config, make_plan(config, context.cluster()));
  const auto read = [&](size_t table) { return engine.rows(table, RowPart::kWeights).read_all(); };
  for (int step = 0; step < 3; ++step) {
    std::vector<Floats> before;
    std::vector<std::vector<double>> after;
    for (size_t t = 0; t < config.tables.size(); ++t) {
      before.push_back(read(t));
      after.emplace_back(before[t].begin(), before[t].end());
    }
    std::vector<RaggedBatch> batches;
    while (std::ssize(batches) < comm->size()) batches.emplace_back(dice, config, before, after);
    const RaggedBatch& own = batches[comm->rank()];
    const Buffer indices(device, own.indices);
    const Buffer offsets(device, own.offsets);
    const Buffer gradient(device, own.gradient);
    const Buffer output(device, Floats(own.output.size(), NAN));

    const Batch batch{{indices.data(), indices.size()}, {offsets.data(), offsets.size()}};
    const Ticket ticket = engine.prepare(batch, ExchangeMode::kOverlapped, own.bag_counts).wait();
    ASSERT_EQ(ticket.routing()->output_floats, output.size());
    engine.forward(ticket, output.data()).wait();
    EXPECT_TRUE(close(device.download(output.data(), output.size()), own.output, 1e-5));
    engine.backward(ticket, {gradient.data()}).wait();
    engine.update();
    for (size_t t = 0; t < after.size(); ++t) EXPECT_TRUE(close(read(t), after[t], 1e-5));
  }
}

TEST_P(Engines, EachFeatureHasItsOwnBagsPoolingAndOutput) {
  for (int seed = 0; seed < 18; ++seed) {
    SCOPED_TRACE(seed);
    on_ranks(1 + seed % 3,
             [&](const Comm& comm) { check_ragged_steps(seed, one_table(kTableRows, 1), comm); });
  }
}

}  // namespace
}  // namespace tbe::test
