#include "worker/train.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "config/text.h"
#include "config/write.h"
#include "data/reader.h"
#include "optim/schedule.h"
#include "worker/model.h"
#include "worker/program.h"
#include "worker/run_folder.h"
#include "worker/stopwatch.h"

namespace tbe {
namespace {

Job with_total_steps(Job job, int64_t steps) {
  for (OptimizerConfig* optimizer : {&job.embeddings.optimizer, &job.dense_optimizer}) {
    if (optimizer->total_steps == 0) optimizer->total_steps = steps;
  }
  return job;
}

void check_finite(double loss, int64_t step) {
  if (std::isfinite(loss)) return;
  throw NumericError(
      fmt::format("the model diverged by step {}: its loss is not finite. Lower the learning rates",
                  step),
      true);
}

class Run {
 public:
  // Cheap checks come first, and the files of an earlier run stay until all have passed.
  Run(const LoadedJob& loaded, TrainOptions options,
      const std::shared_ptr<Communicator>& communicator)
      : job_(loaded.job),
        options_(std::move(options)),
        context_(with_total_steps(job_, 1).embeddings, communicator),
        peers_(context_.peers()) {
    peers_.compare(shared_settings(job_));
    on_first_rank([&] {
      warn(loaded.warnings);
      warn(context_.warnings());
    });
    Plan plan;
    peers_.agree("planning", [&] { plan = plan_job(job_, context_.cluster()); });
    on_first_rank([&] { folder_ = std::make_unique<RunFolder>(options_.out); });
    count_data();
    // A malformed row there would otherwise show only when the training is over.
    for_eval_batches([](const Samples&) {});
    peers_.agree("allocation", [&] { model_ = std::make_unique<Model>(context_, job_, plan); });
    on_first_rank([&] { announce(plan); });
  }

  Status complete() {
    context_.telling_peers([this] { train(); });
    finish();
    return status_;
  }

 private:
  void train() {
    const TrainConfig& config = job_.train;
    const int64_t log_every = config.log_every_steps > 0
                                  ? config.log_every_steps
                                  : std::clamp<int64_t>(steps_ / 100, 1, 100);
    Progress progress(options_.progress, steps_, config.log_every_steps > 0);
    Reader reader(job_, data_.train, {steps_, peers_.rank(), peers_.size()});
    Stopwatch watch;
    for (int64_t step = 1; step <= steps_; ++step) {
      const Samples& samples = next_batch(reader);
      const int64_t bad_before = model_->bad_ids();
      model_->learn(samples);
      unlogged_bad_ids_ += model_->bad_ids() - bad_before;
      unlogged_samples_ += samples.count();

      const bool evaluates =
          step == steps_ || (config.eval_every_steps > 0 && step % config.eval_every_steps == 0);
      if (!evaluates && step % log_every != 0) continue;
      update_status(step);
      status_.seconds += watch.lap();
      if (evaluates && data_.eval.size() > 0) {
        status_.evaluation = evaluate();
        watch.lap();
      }
      on_first_rank([&] {
        folder_->log(status_);
        progress.show(status_);
      });
    }
  }

  void finish() {
    on_first_rank([&] {
      folder_->finish(status_, context_);
      if (status_.bad_ids > 0) {
        warn(
            {fmt::format("{} ids of the training data lay outside their tables", status_.bad_ids)});
      }
      if (options_.progress == ProgressStyle::kNone) return;
      say(fmt::format("trained on {} samples in {:.1f} s; the results are in {}\n", status_.samples,
                      status_.seconds, printable(options_.out.string())));
    });
  }

  template <class Action>
  void on_first_rank(const Action& action) {
    peers_.agree("output", [&] {
      if (peers_.rank() == 0) action();
    });
  }

  void count_data() {
    peers_.agree("counting", [&] { data_ = open_data(job_); });
    peers_.compare({fmt::format("{} samples to train on", data_.train.size()),
                    fmt::format("{} samples to evaluate on", data_.eval.size())});
    steps_ = job_.train.epochs * batches_per_epoch(job_, data_.train);
    if (job_.train.max_steps > 0) steps_ = std::min(steps_, job_.train.max_steps);
    job_ = with_total_steps(job_, steps_);
  }

  void announce(const Plan& plan) {
    if (folder_->holds_a_run())
      warn({"replacing the earlier run in " + printable(options_.out.string())});
    folder_->begin(job_, plan);
    if (options_.progress == ProgressStyle::kNone) return;
    const auto split =
        std::ranges::count_if(plan.tables, [](const TablePlan& table) { return table.shards > 1; });
    say(fmt::format(
        "{} on {}\n{}, {} of them split by rows\n{} to train on in {}, {} to evaluate on\n",
        counted(peers_.size(), "rank"), context_.hardware(),
        counted(std::ssize(plan.tables), "table"), split, counted(data_.train.size(), "sample"),
        counted(steps_, "step"), data_.eval.size()));
  }

  const Samples& next_batch(Reader& reader) {
    const Samples* samples = nullptr;
    peers_.agree("reading", [&] { samples = &reader.next(); });
    return *samples;
  }

  template <class Use>
  void for_eval_batches(const Use& use) {
    const int64_t batches = batches_per_epoch(job_, data_.eval);
    Reader reader(job_, data_.eval, {batches, peers_.rank(), peers_.size()});
    for (int64_t batch = 0; batch < batches; ++batch) use(next_batch(reader));
  }

  void update_status(int64_t step) {
    std::array sums = {model_->take_loss(),
                       static_cast<double>(std::exchange(unlogged_samples_, 0)),
                       static_cast<double>(std::exchange(unlogged_bad_ids_, 0))};
    peers_.sum(sums);
    const auto [loss, samples, bad_ids] = sums;
    const Skips skips = model_->skips();
    if (std::exchange(status_.skipped_updates, skips.count) < skips.count && peers_.rank() == 0) {
      warn({fmt::format("{} skipped so far, the latest since {}", counted(skips.count, "update"),
                        skips.latest)});
    }
    check_finite(loss, step);
    status_.step = step;
    status_.epoch = 1 + (step - 1) / batches_per_epoch(job_, data_.train);
    status_.samples += std::llround(samples);
    status_.bad_ids += std::llround(bad_ids);
    status_.loss = loss / samples;
    status_.learning_rate = scheduled_rate(job_.embeddings.optimizer, step - skips.count);
    status_.evaluation.reset();
  }

  Evaluation evaluate() {
    Scores scores;
    for_eval_batches([&](const Samples& samples) {
      const std::vector<float> logits = model_->predict(samples);
      for (size_t b = 0; b < logits.size(); ++b) scores.add(logits[b], samples.labels[b]);
    });
    peers_.sum(scores.sums());
    const Evaluation result = scores.evaluation();
    check_finite(result.logloss, status_.step);
    return result;
  }

  Job job_;
  TrainOptions options_;
  Context context_;
  Peers& peers_;
  std::unique_ptr<RunFolder> folder_;
  JobData data_;
  int64_t steps_ = 0;
  std::unique_ptr<Model> model_;

  Status status_;
  /// This rank's, since the last logged step.
  int64_t unlogged_samples_ = 0;
  int64_t unlogged_bad_ids_ = 0;
};

}  // namespace

Status train(const LoadedJob& loaded, const TrainOptions& options,
             const std::shared_ptr<Communicator>& communicator) {
  return Run(loaded, options, communicator).complete();
}

}  // namespace tbe
