// Times whole training steps as the worker takes them, without its reader.

#include "worker/model.h"

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/random.h"
#include "config/names.h"
#include "diagnostics/bench/measure.h"
#include "sharding/describe.h"
#include "worker/stopwatch.h"

namespace tbe {
namespace {

constexpr int64_t kDenseColumns = 13;

Samples draw_samples(const Shape& shape, int64_t step, const Peers& peers) {
  const int64_t begin = shape.batch * peers.rank() / peers.size();
  const int64_t end = shape.batch * (peers.rank() + 1) / peers.size();
  IdBatch ids = make_batch(shape, step, begin, end);
  Samples samples{shape.batch, std::move(ids.indices), std::move(ids.offsets), {}, {}};
  for (int64_t sample = begin; sample < end; ++sample) {
    for (int64_t column = 0; column < kDenseColumns; ++column)
      samples.dense.push_back(random_weight(random_bits(step, sample), column, 1));
    samples.labels.push_back(samples.dense.back() > 0 ? 1 : 0);
  }
  return samples;
}

BenchResult time_model(const Job& job, const Shape& shape, const BenchOptions& options,
                       Context& context) {
  Peers& peers = context.peers();
  Plan plan;
  std::unique_ptr<Model> model;
  std::vector<Samples> batches;
  peers.agree("allocation", [&] {
    plan = plan_job(job, context.cluster());
    model = std::make_unique<Model>(context, job, plan);
    for (int64_t step = 0; step <= options.warmup + options.steps; ++step)
      batches.push_back(draw_samples(shape, step, peers));
  });
  if (peers.rank() == 0) warn(plan_warnings(job.embeddings, plan));
  const int64_t ahead = job.train.pipeline ? 1 : 0;
  if (ahead > 0) model->stage(batches.front());
  std::vector<double> seconds;
  double bytes = 0;
  Stopwatch watch;
  for (int64_t step = 0; step < options.warmup + options.steps; ++step) {
    if (step == options.warmup) bytes = -bytes_sent(context);
    peers.barrier("reading");
    model->stage(batches[step + ahead]);
    model->learn();
    if (const double lap = watch.lap(); step >= options.warmup) seconds.push_back(lap);
  }
  std::array sums = {bytes + bytes_sent(context), model->take_loss()};
  peers.sum(sums);
  BenchResult result = settings_of("model", shape, options, context);
  result.update(
      {{"model", name_of(job.model.type)},
       {"model_precision", name_of(job.model.precision)},
       {"bottom", job.model.bottom},
       {"top", job.model.top},
       {"cross_layers", job.model.type == ModelType::kDcnV2 ? job.model.cross_layers : 0},
       {"cross_rank", job.model.cross_rank},
       {"graphs", job.model.graphs},
       {"pipeline", job.train.pipeline},
       {"step_ms", median_ms(seconds)},
       {"loss", sums[1] / static_cast<double>(shape.batch * (options.warmup + options.steps))}});
  result.update(sent_and_predicted(plan, sums[0] / static_cast<double>(options.steps)));
  return result;
}

}  // namespace

BenchResults bench_model(const BenchOptions& options,
                         const std::shared_ptr<Communicator>& communicator) {
  BenchResults results;
  for (const Shape& shape : options.shapes) {
    for (const std::string& placement : options.placements) {
      Job job{.embeddings = config_of(shape, placement, options),
              .model = options.model,
              .dense_optimizer = {.learning_rate = 0.01},
              .train = {.batch_size = shape.batch, .pipeline = options.pipeline}};
      job.data.dense.resize(kDenseColumns);
      Context context(job.embeddings, communicator);
      BenchResult& result = results.emplace_back(
          context.telling_peers([&] { return time_model(job, shape, options, context); }));
      result["placement"] = placement;
      if (context.rank() > 0) continue;
      if (results.size() == 1) {
        warn(idle_flags(options));
        warn(context.hardware().warnings);
        if (!options.json) say(heading_of(result, context.hardware().description));
      }
      say(options.json ? result.dump() + "\n" : lines_of(result));
    }
  }
  return results;
}

}  // namespace tbe
