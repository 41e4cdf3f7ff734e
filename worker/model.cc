#include "worker/model.h"

#include "config/validate.h"
#include "data/reader.h"
#include "sharding/planner.h"
#include "worker/scores.h"

namespace tbe {
namespace {

int64_t most_samples(const Job& job, int ranks) {
  return (job.train.batch_size + ranks - 1) / ranks;
}

// A reader for training and one for evaluation, each with its parser, and the feed.
double input_bytes(const Job& job, int64_t samples) {
  double sample = sizeof(float) * static_cast<double>(1 + job.data.dense.size());
  for (const TableConfig& table : job.embeddings.tables) {
    sample +=
        sizeof(int64_t) * static_cast<double>(features_of(table).size()) * (1 + table.bag_size);
  }
  constexpr double kCopies = 2 * (Reader::kSlots + 1) + 3;
  constexpr double kFileBuffers = 1 << 20;
  return kBufferHeadroom * kCopies * sample * static_cast<double>(samples) + kFileBuffers;
}

}  // namespace

Plan plan_job(const Job& job, Cluster cluster) {
  const int64_t samples = most_samples(job, cluster.ranks);
  cluster.reserved = Dlrm::bytes(job, samples) + input_bytes(job, samples) + Scores::kBytes;
  return make_plan(job.embeddings, cluster);
}

Model::Model(Context& context, const Job& job, const Plan& plan)
    : step_(context, job.embeddings, plan),
      dlrm_(context, job, most_samples(job, context.ranks())),
      feed_(context.backend()) {}

void Model::learn(const Samples& samples) {
  const Feed::Inputs inputs = feed_.upload(samples);
  ticket_ = step_.prepare(inputs.batch);
  step_.forward(ticket_, dlrm_.pooled().values);
  dlrm_.forward(samples.count(), inputs.dense);
  dlrm_.backward(inputs.labels, samples.global_count);
  step_.backward(ticket_, {dlrm_.pooled().gradient});
  dlrm_.update(step_.screen().gate());
}

std::vector<float> Model::predict(const Samples& samples) {
  const Feed::Inputs inputs = feed_.upload(samples);
  step_.forward(step_.prepare(inputs.batch), dlrm_.pooled().values);
  return step_.context().download(dlrm_.forward(samples.count(), inputs.dense), samples.count());
}

}  // namespace tbe
