// Checks the whole model on a backend against the CPU, whose own tests check its gradients.

#include <fmt/format.h>

#include <cmath>

#include "base/random.h"
#include "diagnostics/bench/workload.h"
#include "diagnostics/selftest/checks.h"
#include "worker/model.h"

namespace tbe {
namespace {

constexpr int64_t kSamples = 21;

// The shape has more vectors, and wider ones, than a tile of a GPU's dot products holds.
Shape make_shape(int ranks) {
  return {"", std::vector<int64_t>(35, 50), std::vector<int64_t>(35, 2), {36}, kSamples * ranks, 1};
}

Job make_job(const Shape& shape, const RuntimeConfig& runtime, ModelType type,
             ProductPrecision precision) {
  // With plain SGD, a difference in rounding stays as small as it began.
  Job job{.embeddings = {.optimizer = {.learning_rate = 2}, .runtime = runtime},
          .data = {.dense = {"x", "y"}},
          .model = {.type = type,
                    .bottom = {9},
                    .top = {24, 7},
                    .cross_layers = 2,
                    .cross_rank = 16,
                    .precision = precision},
          .dense_optimizer = {.learning_rate = 0.3},
          .train = {.batch_size = shape.batch}};
  for (size_t t = 0; t < shape.rows.size(); ++t) {
    job.embeddings.tables.push_back({.name = std::to_string(t),
                                     .rows = shape.rows[t],
                                     .dim = shape.dim(t),
                                     .sharding = t % 8 == 0 ? Sharding::kRow : Sharding::kTable,
                                     .init_range = 0.3});
  }
  return job;
}

Samples make_samples(const Shape& shape, int64_t step, int rank) {
  IdBatch ids = make_batch(shape, step, kSamples * rank, kSamples * (rank + 1));
  Samples samples{shape.batch, std::move(ids.indices), std::move(ids.offsets), {}, {}};
  for (int64_t i = 0; i < 2 * kSamples; ++i)
    samples.dense.push_back(random_weight(random_bits(step, rank), i, 2));
  for (int64_t b = 0; b < kSamples; ++b) samples.labels.push_back(samples.dense[2 * b] > 0 ? 1 : 0);
  return samples;
}

// Returns the logits of the first batch after training, followed by the loss.
std::vector<float> train(const RuntimeConfig& runtime, ModelType type, ProductPrecision precision,
                         const std::shared_ptr<Communicator>& communicator) {
  const Shape shape = make_shape(communicator->size());
  const Job job = make_job(shape, runtime, type, precision);
  Context context(job.embeddings, communicator);
  std::unique_ptr<Model> model;
  context.peers().agree("allocation", [&] {
    model = std::make_unique<Model>(context, job, plan_job(job, context.cluster()));
  });
  for (int64_t step = 0; step < 4; ++step) model->learn(make_samples(shape, step, context.rank()));
  std::vector<float> results = model->predict(make_samples(shape, 0, context.rank()));
  results.push_back(static_cast<float>(model->take_loss() / kSamples));
  return results;
}

}  // namespace

std::string check_model(const RuntimeConfig& runtime, ModelType type, ProductPrecision precision,
                        const std::shared_ptr<Communicator>& communicator) {
  std::vector<float> actual;
  try {
    actual = train(runtime, type, precision, communicator);
  } catch (const SystemError& error) {
    if (!error.on_every_rank()) throw;
    return error.what();  // such as a missing cuBLAS, which need not stop the other checks
  }
  const std::vector<float> expected =
      train({.backend = BackendType::kCpu, .timeout_seconds = runtime.timeout_seconds}, type,
            precision, communicator);
  // A sum that differs in its last bit may round the next product's input the other way.
  const double margin = precision == ProductPrecision::kFp32 ? 1e-4 : 2e-2;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= margin) continue;
    return fmt::format("{} is {}, not {}", i < kSamples ? "a logit" : "the loss", actual[i],
                       expected[i]);
  }
  return "";
}

}  // namespace tbe
