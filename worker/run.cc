#include "worker/run.h"

#include <fmt/format.h>

#include <cmath>

#include "data/reader.h"

namespace tbe {
namespace {

// The watchdog names a stalled rank before the ranks' own deadline comes. The schedules' true ends
// are not yet known.
Config config_to_start_with(Config config) {
  config.runtime.timeout_seconds = last_resort(config.runtime.timeout_seconds);
  if (config.optimizer.total_steps == 0) config.optimizer.total_steps = 1;
  return config;
}

std::string by_group(const Job& job) {
  return job.data.group.empty() ? "" : " by " + job.data.group;
}

}  // namespace

Run::Run(Job given, TrainOptions train_options, Supervision& watched_by,
         const std::shared_ptr<Communicator>& communicator)
    : job(std::move(given)),
      options(std::move(train_options)),
      supervision(watched_by),
      context(config_to_start_with(job.embeddings), communicator) {}

void Run::check_loss(double mean_loss) {
  if (mean_loss <= job.train.max_loss) return;
  may_save = false;
  const std::string loss = std::isfinite(mean_loss)
                               ? fmt::format("{:.3g}, above train.max_loss", mean_loss)
                               : "not finite";
  throw NumericError(
      fmt::format("the model diverged by step {}: its loss is {}. Lower the learning rates", step(),
                  loss),
      true);
}

uint64_t Run::sum_over_ranks(uint64_t digest) {
  uint64_t sum = 0;
  for (const std::string& part : peers.gather(std::to_string(digest))) sum += std::stoull(part);
  return sum;
}

ScoreHistogram Run::running_scores() {
  return model->running_scores().summed([this](std::span<double> sums) { peers.sum(sums); });
}

std::string Run::eval_identity() const {
  const Dataset& eval = data.eval;
  return eval.size() == 0
             ? ""
             : fmt::format("{} {:016x}{}", eval.size(), eval.signature(), by_group(job));
}

std::string Run::eval_contents() const {
  return fmt::format("{} {:016x}{}", data.eval.size(), eval_digest, by_group(job));
}

int64_t Run::eval_every_steps() const {
  const int64_t given = job.train.eval_every_steps;
  return given == 0 && job.train.patience > 0 ? batches_per_epoch(job, data.train) : given;
}

bool Run::has_lost_patience(const Status& at) const {
  return job.train.patience > 0 && at.best &&
         at.reviewed_step == at.holdout_step.value_or(at.step) &&
         (at.reviewed_step - at.best->step) / job.train.patience >= eval_every_steps();
}

int64_t Run::last_training_step(const Status& at) const {
  return has_lost_patience(at) ? std::min(planned_steps, at.reviewed_step) : planned_steps;
}

int64_t Run::last_step(const Status& at) const {
  return last_training_step(at) + (job.train.learn_holdout ? batches_per_epoch(job, data.eval) : 0);
}

}  // namespace tbe
