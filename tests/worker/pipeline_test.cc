// The worker's step with its exchanges overlapped, and what the plan expects it to send.

#include "diagnostics/bench/workload.h"
#include "monitoring/families.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"
#include "worker/model.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Pipelines);

constexpr int64_t kPipelineSteps = 5;

Job job_of(const Shape& shape, const RuntimeConfig& runtime) {
  Job job{.embeddings = {.optimizer = {.type = OptimizerType::kRowwiseAdagrad}, .runtime = runtime},
          .data = {.dense = {"x"}},
          .model = {.bottom = {3}, .top = {4}},
          .train = {.batch_size = shape.batch}};
  job.embeddings.runtime.plan_batch_size = shape.batch;
  for (size_t t = 0; t < shape.rows.size(); ++t) {
    job.embeddings.tables.push_back({.name = std::to_string(t),
                                     .rows = shape.rows[t],
                                     .dim = shape.dim(t),
                                     .sharding = t == 1 ? Sharding::kTable : Sharding::kRow,
                                     .bag_size = static_cast<double>(shape.bags[t]),
                                     .id_skew = shape.zipf});
  }
  return job;
}

Samples samples_at(const Shape& shape, int64_t step, const Comm& comm) {
  const int64_t own = shape.batch / comm->size();
  IdBatch ids = make_batch(shape, step, own * comm->rank(), own * (comm->rank() + 1));
  std::vector<float> labels(own);
  for (int64_t b = 0; b < own; ++b) labels[b] = static_cast<float>(ids.indices[b] % 2);
  return {shape.batch, std::move(ids.indices), std::move(ids.offsets), labels, labels};
}

// The logits of one batch after each step.
std::vector<float> logits_along(const Job& job, const Shape& shape, const Comm& comm) {
  Context context(job.embeddings, comm);
  Model model(context, job, plan_job(job, context.cluster()));
  const int64_t ahead = job.train.pipeline ? 1 : 0;
  if (ahead > 0) model.stage(samples_at(shape, 0, comm));
  std::vector<float> logits;
  for (int64_t step = 0; step < kPipelineSteps; ++step) {
    model.stage(samples_at(shape, step + ahead, comm));
    model.learn();
    if (step % 3 == 1)
      std::ranges::copy(model.predict(samples_at(shape, 0, comm)), std::back_inserter(logits));
  }
  EXPECT_EQ(model.take_counts().samples, kPipelineSteps * shape.batch / comm->size());
  return logits;
}

TEST_P(Pipelines, ChangeNoBit) {
  const Shape shape{"", {40, 30, 50, 9, 60, 20}, {1, 2, 4, 2, 3, 5}, {4}, 12, 1};
  on_ranks(3, [&](const Comm& comm) {
    for (const int64_t micro_batches : {1, 2}) {
      Job job = job_of(shape, runtime());
      job.train.micro_batches = micro_batches;
      for (size_t t = 2; t < kEveryKind.size(); ++t)
        job.embeddings.tables[t + 1].sharding = kEveryKind.at(t);
      job.embeddings.hardware.ranks_per_host = 2;
      job.embeddings.tables[2].placement = Placement::kCached;
      const std::vector overlapped = logits_along(job, shape, comm);
      job.train.pipeline = false;
      EXPECT_EQ(logits_along(job, shape, comm), overlapped);
      EXPECT_NE(overlapped[0], overlapped[4]);
    }
  });
}

// The bytes that all ranks send in a step.
double bytes_as_predicted(const Job& job, const Shape& shape, const Comm& comm) {
  Context context(job.embeddings, comm);
  const Plan plan = plan_job(job, context.cluster());
  Model model(context, job, plan);
  const Counter& counter = context.metrics().series(families::kBytes, {{"direction", "sent"}});
  std::array sent = {-counter.Value()};
  model.learn(samples_at(shape, 0, comm));
  sent[0] += counter.Value();
  context.peers().sum(sent);
  EXPECT_NEAR(sent[0] / (plan.exchanged_bytes() + comm->size() * plan.cluster.dense.sent), 1, 0.05);
  return sent[0];
}

TEST_P(Pipelines, SendWhatThePlanPredictsUnderEveryKind) {
  const Shape shape{"", {5000, 30, 2000}, {1, 2, 4}, {16}, 400, 1.05};
  on_ranks(4, [&](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      for (const bool deduplicates : {false, true}) {
        SCOPED_TRACE(testing::Message() << static_cast<int>(sharding) << deduplicates);
        Job job = job_of(shape, runtime());
        for (TableConfig& table : job.embeddings.tables) table.sharding = sharding;
        job.embeddings.runtime.deduplicate_ids = deduplicates;
        job.embeddings.hardware.ranks_per_host = 2;
        bytes_as_predicted(job, shape, comm);
      }
    }
  });
}

TEST_P(Pipelines, SendInHalvesHalfOfTheVectors) {
  const Shape shape{"", {5000, 30, 2000}, {1, 2, 4}, {16}, 300, 1.05};
  on_ranks(3, [&](const Comm& comm) {
    std::vector<double> bytes;
    for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
      Job job = job_of(shape, runtime());
      job.embeddings.runtime.exchange_precision = precision;
      bytes.push_back(bytes_as_predicted(job, shape, comm));
    }
    // Each piece that leaves its rank saves 16 halves each way.
    int64_t pieces = 200;
    for (int rank = 0; rank < 3; ++rank) {
      const IdBatch ids = make_batch(shape, 0, 100 * rank, 100 * (rank + 1));
      for (int64_t bag = 0; bag < 300; ++bag) {
        std::array<bool, 3> used{};
        for (int64_t i = ids.offsets[bag]; i < ids.offsets[bag + 1] && bag / 100 != 1; ++i)
          used.at((ids.indices[i] + bag / 200) % 3) = true;
        used.at(rank) = false;
        pieces += std::ranges::count(used, true);
      }
    }
    EXPECT_EQ(bytes[0] - bytes[1], pieces * 2 * 16 * 2);
  });
}

}  // namespace
}  // namespace tbe::test
