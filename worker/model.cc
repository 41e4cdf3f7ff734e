#include "worker/model.h"

#include "runtime/device/resources.h"

namespace tbe {

Model::Model(Context& context, const Job& job, const Plan& plan)
    : micro_batches_(job.train.micro_batches),
      exchange_mode_(job.train.pipeline ? ExchangeMode::kOverlapped : ExchangeMode::kBlocking),
      followed_batch_(job.data.follow ? job.train.batch_size : 0),
      engine_(context, job.embeddings, plan),
      dlrm_(context, job, most_at_once(job, context.ranks())),
      slots_(kStepsInMemory * micro_batches_),
      feed_(context.device(), slots_.size() + 1),
      running_scores_(context.device(), job.train.running_samples) {}

size_t Model::slot_of(int64_t step, int64_t index) const {
  return step % kStepsInMemory * micro_batches_ + index;
}

void Model::stage(const Samples& samples) {
  for (int64_t i = 0; i < micro_batches_; ++i) {
    if (i > 0) engine_.context().timer().await_update();
    const Samples& part = micro_batch(samples, i);
    const int64_t bad_before = engine_.bad_ids();
    MicroBatch& slot = slots_[slot_of(staged_, i)];
    slot.inputs = feed_.upload(part, slot_of(staged_, i));
    slot.prepared = engine_.prepare(slot.inputs.batch, exchange_mode_);
    slot.counts = {part.count(), engine_.bad_ids() - bad_before};
    // The few samples that a file ends with must weigh no more than any others.
    slot.global_samples = std::max(samples.global_count, followed_batch_);
    if (followed_batch_ > 0) running_scores_.expect(part, i == 0 ? samples.global_count : 0);
  }
  ++staged_;
}

void Model::learn(const Samples& samples) {
  stage(samples);
  learn();
}

void Model::learn() {
  for (int64_t i = 0; i < micro_batches_; ++i) learn_from(i);
  dlrm_.update(engine_.gradient_check().skip_flag());
  engine_.context().timer().end_round();
  ++learned_;
}

// Each exchange has work beside it: the next step's ids the lookup, the outputs and the gradients
// the bottom MLP, and the dense gradients the rest of backward and the update of the tables.
void Model::learn_from(int64_t index) {
  const auto dense = [this](const auto& work) {
    engine_.context().timer().time(Phase::kDenseModel, Stream::kCompute, work);
  };
  MicroBatch& part = slots_[slot_of(learned_, index)];
  const bool last = index + 1 == micro_batches_;
  const Tensor pooled = dlrm_.pooled();
  const Ticket ticket = std::move(part.prepared).wait();
  Handle forward = engine_.forward(ticket, pooled.values, exchange_mode_);
  dense([&] { dlrm_.forward_bottom(part.counts.samples, part.inputs.dense); });
  forward.wait();
  // A GPU fills its caches beside the dense model.
  if (last && staged() > 1) slots_[slot_of(learned_ + 1, 0)].prepared.wait();
  dense([&] {
    const float* logits = dlrm_.forward_top();
    if (followed_batch_ > 0) running_scores_.add(logits);
  });
  dlrm_.backward_top({part.inputs.labels, part.inputs.weights, part.global_samples, index > 0,
                      last ? std::optional(exchange_mode_) : std::nullopt});
  Handle backward = engine_.backward(ticket, {pooled.gradient, last}, exchange_mode_);
  dense([&] { dlrm_.backward_bottom(); });
  feed_.release(slot_of(learned_, index));
  backward.wait();
  counts_.samples += part.counts.samples;
  counts_.bad_ids += part.counts.bad_ids;
  if (!last) return;
  dlrm_.send_gradients(exchange_mode_);
  engine_.update();
}

std::vector<float> Model::predict(const Samples& samples) {
  std::vector<float> logits;
  for (int64_t i = 0; i < micro_batches_; ++i) {
    const Samples& part = micro_batch(samples, i);
    const Feed::Inputs inputs = feed_.upload(part, slots_.size());
    Handle forward = engine_.forward(engine_.prepare(inputs.batch).wait(), dlrm_.pooled().values,
                                     exchange_mode_);
    dlrm_.forward_bottom(part.count(), inputs.dense);
    forward.wait();
    const float* more = dlrm_.forward_top();
    feed_.release(slots_.size());
    std::ranges::copy(engine_.context().device().download(more, part.count()),
                      std::back_inserter(logits));
  }
  return logits;
}

void Model::reconfigure(const Job& job) {
  engine_.reconfigure(job.embeddings);
  dlrm_.optimizer().configure(job.dense_optimizer);
}

Snapshot Model::snapshot() {
  Snapshot all = snapshot_of(engine_);
  std::ranges::move(dlrm_.arrays(), std::back_inserter(all.arrays));
  return all;
}

double Model::spare_memory() const {
  const Context& context = engine_.context();
  const Cluster& cluster = context.cluster();
  const auto neighbours = std::ranges::count(cluster.hosts, cluster.hosts[context.rank()]);
  const double of_host = look_at_host().free_memory / static_cast<double>(neighbours);
  const double planned = std::max(engine_.plan().loads[context.rank()].memory(),
                                  static_cast<double>(context.device().held(Memory::kDevice)));
  return (cluster.on_gpus ? of_host : std::min(of_host, cluster.budget - planned)) / 2;
}

Loaded Model::load(const std::filesystem::path& path, KnownCheckpoints& known,
                   LoadOptions options) {
  options.arrays = dlrm_.arrays();
  Loaded loaded = restore(engine_, path, known, options);
  set_dense_clock();
  return loaded;
}

// One skip flag stops both optimizers, and the dense one has no decay pending.
void Model::set_dense_clock() {
  Clock clock = engine_.tables().clocks().read().front();
  clock.decay = {};
  dlrm_.optimizer().set_clock(clock);
}

const Samples& Model::micro_batch(const Samples& samples, int64_t index) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the callers hold it
  if (micro_batches_ == 1 || samples.count() == 0) return samples;
  const int64_t count = samples.count();
  samples.copy_part(count * index / micro_batches_, count * (index + 1) / micro_batches_, part_);
  return part_;
}

}  // namespace tbe
