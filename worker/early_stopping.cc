#include "worker/early_stopping.h"

#include <fmt/format.h>

#include "base/console.h"
#include "base/text.h"
#include "worker/evaluator.h"

namespace tbe {
namespace {

std::vector<std::filesystem::path> checkpoints_of_step(const std::filesystem::path& folder,
                                                       int64_t step) {
  std::vector<std::filesystem::path> all = CheckpointDirectory(folder).checkpoints();
  std::erase_if(all, [=](const auto& each) { return !is_of_step(each, step); });
  return all;
}

}  // namespace

bool EarlyStopping::load(int64_t step) {
  checkpointer_.finish_save();
  run_.activity.enter("loading");
  const LoadOptions options{.verifies_first = true, .find = [=](const auto& folder) {
                              return checkpoints_of_step(folder, step);
                            }};
  try {
    run_.model->load(run_.folder.checkpoints(), run_.saver.known(), options);
  } catch (const InputError& damage) {
    if (!damage.on_every_rank()) throw;
    if (run_.peers.rank() == 0)
      warn({fmt::format("the model of step {} is lost: {}", step, damage.what())});
    return false;
  }
  reporter_.rest();
  return true;
}

void EarlyStopping::take_up() {
  std::optional<Best>& best = run_.status.best;
  if (!best || run_.status.holdout_step) return;
  const bool is_gone = run_.peers.any(
      run_.peers.rank() == 0 && checkpoints_of_step(run_.folder.checkpoints(), best->step).empty());
  if (!is_gone && best->data == run_.eval_contents()) return;
  run_.status.reviewed_step = 0;
  // While another step's model is loaded, nothing may save it as this step's.
  run_.may_save = false;
  if (load(best->step)) {
    best->evaluation = evaluate(run_, {run_, [] {}, [] {}});
    best->data = run_.eval_contents();
    if (!load(run_.step()))
      throw InputError("the run cannot go on from its latest checkpoint", true);
  } else {
    best.reset();
  }
  run_.may_save = true;
  reporter_.end_at(run_.last_step(run_.status));
}

bool EarlyStopping::is_better(const Evaluation& now) const {
  const std::optional<Best>& best = run_.status.best;
  if (!best || run_.job.train.patience == 0) return true;
  // Data of one label has no AUC.
  return run_.job.train.stop_metric == StopMetric::kAuc && now.auc
             ? now.auc > best->evaluation.auc
             : now.logloss < best->evaluation.logloss;
}

void EarlyStopping::review() {
  checkpointer_.finish_save();
  reporter_.log(&input_);
  Status& status = run_.status;
  const std::pair earlier(status.best, status.reviewed_step);
  const bool improves = status.evaluation && is_better(*status.evaluation);
  if (improves) status.best = {run_.step(), *status.evaluation, run_.eval_contents()};
  status.reviewed_step = run_.step();
  const bool ends = run_.step() == run_.last_training_step(status);
  if (ends && run_.step() < run_.planned_steps) {
    reporter_.end_at(run_.last_step(status));
    reporter_.note("early_stop",
                   fmt::format("stopping early at step {}, after {} without a new best",
                               run_.step(), counted(run_.job.train.patience, "evaluation")));
  }
  if (!improves && !ends) return;
  // A checkpoint of this step from before the evaluation does not know its result.
  if (run_.is_saved()) run_.saved_step = -1;
  if (ends) return void(checkpointer_.write());
  checkpointer_.try_to_save();
  // Unless the new best is saved, this evaluation counts neither for the run nor against it.
  if (!run_.is_saved()) std::tie(status.best, status.reviewed_step) = earlier;
}

void EarlyStopping::go_back_to_best() {
  std::optional<Best>& best = run_.status.best;
  if (best && best->step != run_.step()) {
    run_.may_save = false;
    if (!load(best->step)) best = {run_.step(), evaluate(run_, input_), best->data};
    run_.may_save = true;
  }
  run_.status.holdout_step = run_.step();
  run_.status.evaluation.reset();
  reporter_.note("holdout", fmt::format("the model of step {} now learns the {}",
                                        best ? best->step : run_.step(),
                                        counted(run_.data.eval.size(), "held-out sample")));
}

}  // namespace tbe
