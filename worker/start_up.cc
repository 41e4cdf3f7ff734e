// How a Run begins: it plans, counts the data, allocates, and restores what there is to restore.

#include <fmt/format.h>

#include "config/text.h"
#include "config/write.h"
#include "runtime/checkpoint/shelf.h"
#include "runtime/control/heartbeat.h"
#include "runtime/control/run_files.h"
#include "sharding/describe.h"
#include "worker/program.h"
#include "worker/run.h"
#include "worker/saved_run.h"

namespace tbe {
namespace {

Job with_total_steps(Job job, int64_t steps) {
  for (OptimizerConfig* optimizer : {&job.embeddings.optimizer, &job.dense_optimizer}) {
    if (optimizer->total_steps == 0) optimizer->total_steps = steps;
  }
  return job;
}

}  // namespace

Run::Run(const LoadedJob& loaded, TrainOptions options, Supervision& supervision,
         const std::shared_ptr<Communicator>& communicator)
    : job_(loaded.job),
      options_(std::move(options)),
      supervision_(supervision),
      activity_(*supervision.activity()),
      context_(patient(with_total_steps(job_, 1)).embeddings, communicator),
      peers_(context_.peers()),
      folder_(options_.out),
      metrics_(context_) {
  peers_.compare(shared_settings(job_));
  peers_.compare({options_.init_from.empty() ? "no --init-from" : "--init-from"});
  supervision.check_in(peers_);
  peers_.compare({options_.trace.empty() ? "no --trace" : "--trace"});
  const Message targets = metrics_.gather_targets(options_.out);
  if (peers_.rank() == 0) supervision.heartbeat().list_targets(targets);
  std::string earlier;
  peers_.on_first_rank("output", [&] {
    warn(loaded.warnings);
    warn(context_.warnings());
    earlier = folder_.read_plan();
  });
  earlier = peers_.broadcast(earlier);
  Plan plan;
  peers_.agree("planning", [&] { plan = plan_job(job_, context_.cluster(), earlier); });
  count_data();
  // A malformed row there would otherwise show only when the training is over.
  for_eval_batches([](const Samples&) {});
  activity_.enter("allocating");
  peers_.agree("allocation", [&] { model_ = std::make_unique<Model>(context_, job_, plan); });
  announce(plan, restore());
}

void Run::count_data() {
  activity_.enter("counting the data");
  peers_.agree("counting", [&] {
    data_ = open_data(job_, [this] { ++activity_.pulse; });
    for (const DataFile& file : *data_.train.files) {
      if (!job_.train.shuffle || file.is_shard) continue;
      throw ConfigError(
          fmt::format("train.shuffle needs shards, and {} is text: tbe convert writes them",
                      printable(file.path)));
    }
  });
  if (peers_.rank() == 0) {
    warn(data_.train.warnings);
    warn(data_.eval.warnings);
  }
  peers_.compare({fmt::format("{} samples to train on", data_.train.size()),
                  fmt::format("{} samples to evaluate on", data_.eval.size())});
  steps_ = job_.train.epochs * batches_per_epoch(job_, data_.train);
  if (job_.train.max_steps > 0) steps_ = std::min(steps_, job_.train.max_steps);
  job_ = with_total_steps(job_, steps_);
  for (const auto& [section, optimizer] : {std::pair("optimizer", job_.embeddings.optimizer),
                                           {"dense_optimizer", job_.dense_optimizer}}) {
    if (peers_.rank() > 0 || optimizer.schedule == Schedule::kConstant ||
        optimizer.total_steps >= steps_ || optimizer.end_factor > 0)
      continue;
    warn({fmt::format("{}.total_steps is {}, so its rate is 0 for the last {} of this job", section,
                      optimizer.total_steps, counted(steps_ - optimizer.total_steps, "step"))});
  }
}

// Returns where the model comes from, unless it is new.
std::string Run::restore() {
  activity_.enter("loading");
  std::string resumes;
  std::string journal;
  peers_.on_first_rank("output", [&] {
    journal = folder_.read_journal();
    if (!checkpoints_in(folder_.shelf()).empty()) {
      resumes = "yes";
    } else if (!set_aside_in(folder_.shelf()).empty()) {
      throw InputError(quote(folder_.shelf().string()) +
                       " has only damaged checkpoints: delete the run to start afresh");
    } else if (folder_.holds_a_run()) {
      warn({fmt::format("the earlier run in {} has no checkpoint, so this one starts at step 0",
                        printable(options_.out.string()))});
    }
  });
  std::string origin;
  if (!peers_.broadcast(resumes).empty()) {
    resume();
    origin = fmt::format("resumed from the checkpoint of step {}{}", step(),
                         options_.init_from.empty() ? "" : ", which comes before --init-from");
  } else if (!options_.init_from.empty()) {
    const Loaded loaded =
        model_->load(options_.init_from,
                     {.check = [this](const Manifest& saved) { check_same_model(saved, job_); },
                      .as_new_job = true});
    peers_.on_first_rank("output", [&] {
      warn(loaded.warnings);
      warn(other_inputs(loaded.checkpoint.manifest, job_));
    });
    origin = "took the model of " + printable(loaded.checkpoint.path.string());
  }
  journal = peers_.broadcast(journal);
  peers_.agree("loading", [&] {
    if (!journal.empty()) journal_ = Journal(journal);
    const std::vector<std::string> overruled = journal_.yield_to(job_);
    if (peers_.rank() > 0) return;
    warn(overruled);
    if (!overruled.empty()) folder_.write_journal(journal_.json());
  });
  model_->reconfigure(job_now());
  return origin;
}

void Run::resume() {
  const Loaded loaded = model_->load(folder_.shelf(), {.check = [this](const Manifest& saved) {
                                       check_same_run(saved, job_, data_.train, steps_);
                                     }});
  peers_.agree("loading", [&] {
    SavedRun saved = SavedRun::of(loaded.checkpoint.manifest, data_);
    status_ = saved.status;
    journal_ = std::move(saved.journal);
    activity_.step = saved_step_ = status_.step;
    if (peers_.rank() > 0) return;
    warn(loaded.warnings);
    for (const std::string& warning : loaded.warnings)
      log_event(options_.out, "damage", step(), warning);
    for (const std::filesystem::path& damaged : loaded.damaged) set_aside(damaged);
  });
}

void Run::announce(const Plan& plan, const std::string& origin) {
  const std::string ranks =
      fmt::format("{} on {}", counted(peers_.size(), "rank"), context_.hardware());
  peers_.on_first_rank("output", [&] {
    warn(plan_warnings(job_.embeddings, plan));
    folder_.begin(job_, plan, step());
    progress_ =
        std::make_unique<Progress>(options_.progress, steps_, job_.train.log_every_steps > 0);
    const auto split =
        std::ranges::count_if(plan.tables, [](const TablePlan& table) { return table.shards > 1; });
    log_event(options_.out, "start", step(), ranks);
    progress_->tell(fmt::format(
        "{}\n{}, {} of them split by rows\n{} to train on in {}, {} to evaluate on", ranks,
        counted(std::ssize(plan.tables), "table"), split, counted(data_.train.size(), "sample"),
        counted(steps_, "step"), data_.eval.size()));
  });
  if (!origin.empty()) note("load", origin);
  for (const Journal::Entry& entry : journal_.entries()) {
    if (peers_.rank() == 0)
      progress_->tell(fmt::format("changes.json sets {} = {} after step {}", printable(entry.key),
                                  entry.value, entry.step));
  }
  totals_step_ = step();
  metrics_.begin(status_, steps_);
  report();
  rest();
}

}  // namespace tbe
