#include "job/plan.h"

#include "config/validate.h"
#include "data/reader.h"
#include "dense/footprint.h"
#include "job/scores.h"
#include "kernels/buffer.h"
#include "sharding/describe.h"
#include "sharding/planner.h"

namespace tbe {
namespace {

int64_t most_samples(const Job& job, int ranks) {
  return (job.train.batch_size + ranks - 1) / ranks;
}

// The memory of the training and evaluation readers, of their parsers, and of the worker's Feed.
double input_bytes(const Job& job, int64_t samples) {
  double sample = sizeof(float) * static_cast<double>(1 + job.dense_inputs());
  for (const TableConfig& table : job.embeddings.tables) {
    sample +=
        sizeof(int64_t) * static_cast<double>(features_of(table).size()) * (1 + table.bag_size);
  }
  constexpr double kCopies = 2 * (Reader::kSlots + 1) + kStepsInMemory + 2;
  constexpr double kFileBuffers = 1 << 20;
  return kBufferHeadroom * kCopies * sample * static_cast<double>(samples) + kFileBuffers;
}

}  // namespace

int64_t most_at_once(const Job& job, int ranks) {
  return (most_samples(job, ranks) - 1) / job.train.micro_batches + 1;
}

Plan plan_job(const Job& job, Cluster cluster, const std::string& earlier) {
  const int64_t samples = most_samples(job, cluster.ranks);
  cluster.reserved =
      dense_bytes(job, most_at_once(job, cluster.ranks), cluster) + input_bytes(job, samples) +
      Scores::kBytes +
      (cluster.on_gpus || job.data.train.empty() ? 0 : block_reader_bytes(job, cluster.ranks));
  cluster.dense = dense_cost(job, samples, cluster.ranks);
  const std::optional<Plan> reused =
      reuse_plan(job.embeddings, cluster, parse_plan(earlier, job.embeddings, cluster.ranks));
  return reused ? *reused : make_plan(job.embeddings, cluster);
}

}  // namespace tbe
