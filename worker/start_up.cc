// How a Run begins: it plans, counts the data, allocates, and restores what there is to restore.

#include <fmt/format.h>

#include "base/console.h"
#include "base/text.h"
#include "config/names.h"
#include "config/write.h"
#include "data/shards.h"
#include "job/control/heartbeat.h"
#include "job/control/run_files.h"
#include "job/file_list.h"
#include "runtime/checkpoint/directory.h"
#include "sharding/describe.h"
#include "worker/run.h"

namespace tbe {
namespace {

Job with_total_steps(Job job, int64_t steps) {
  for (OptimizerConfig* optimizer : {&job.embeddings.optimizer, &job.dense_optimizer}) {
    if (optimizer->total_steps == 0) optimizer->total_steps = steps;
  }
  return job;
}

// The watchdog names a stalled rank before the ranks' own deadline comes.
Config with_last_resort(Config config) {
  config.runtime.timeout_seconds = last_resort(config.runtime.timeout_seconds);
  return config;
}

// Of the latest checkpoint that has one. Loading tells what is wrong with the others.
std::string latest_manifest_text(const std::vector<std::filesystem::path>& checkpoints) {
  for (const std::filesystem::path& path : checkpoints) {
    if (const std::optional manifest = manifest_if_readable(path);
        manifest && manifest->trainer != "null")
      return read_manifest_text(path);
  }
  return "";
}

}  // namespace

Run::Run(LoadedJob loaded, TrainOptions options, Supervision& supervision,
         const std::shared_ptr<Communicator>& communicator)
    : job_(loaded.job),
      options_(std::move(options)),
      supervision_(supervision),
      activity_(*supervision.activity()),
      context_(with_last_resort(with_total_steps(job_, 1).embeddings), communicator),
      peers_(context_.peers()),
      folder_(options_.out),
      metrics_(context_),
      // Until training begins there is nothing to save.
      interrupts_{[this] {
                    if (Supervision::is_told_to_stop()) peers_.raise(Peers::kInterrupt);
                  },
                  [] { throw Stopped(); }} {  // NOLINT(*-exception-baseclass)
  peers_.compare(shared_settings(job_));
  peers_.compare({options_.init_from.empty() ? "no --init-from" : "--init-from"});
  supervision.check_in(peers_);
  peers_.compare({options_.trace.empty() ? "no --trace" : "--trace"});
  const Message targets = metrics_.gather_targets(options_.out);
  if (peers_.rank() == 0) supervision.heartbeat().list_targets(targets);
  std::string earlier_plan;
  bool resumes = false;
  peers_.on_first_rank("output", [&] {
    warn(loaded.warnings);
    warn(context_.hardware().warnings);
    earlier_plan = folder_.read_plan();
    resumes = !CheckpointDirectory(folder_.checkpoints()).checkpoints(1).empty();
  });
  earlier_plan = peers_.broadcast(earlier_plan);
  resumes = peers_.any(resumes);
  Plan plan;
  peers_.agree("planning", [&] { plan = plan_job(job_, context_.cluster(), earlier_plan); });

  take_rules(loaded, resumes);
  const JobFiles files = choose_files(loaded, resumes);
  job_.data.rules = loaded.job.data.rules;
  count_data(files, resumes);
  count_steps();
  // A malformed row there would otherwise show only when the training is over.
  for_batches(data_.eval, batches_per_epoch(job_, data_.eval), false, [](const Samples&) {});
  activity_.enter("allocating");
  peers_.agree("allocation", [&] { model_ = std::make_unique<Model>(context_, job_, plan); });
  announce(plan, restore(loaded, resumes), resumes);
}

void Run::take_rules(LoadedJob& loaded, bool resumes) {
  if (!resumes && options_.init_from.empty()) return;
  std::string text;
  peers_.on_first_rank("loading", [&] {
    text = latest_manifest_text(
        find_checkpoints(resumes ? folder_.checkpoints() : options_.init_from));
  });
  text = peers_.broadcast(text);
  peers_.agree("loading", [&] {
    if (!text.empty()) SavedRun::of(parse_manifest(text, {})).pass_rules_to(loaded, resumes);
  });
}

// A run goes on with the files that it began with. So does a restart before the first checkpoint,
// which shows by its job file. Only such a restart keeps the evaluation data too.
JobFiles Run::choose_files(LoadedJob& loaded, bool resumes) {
  std::string text;
  peers_.on_first_rank("counting", [&] { text = folder_.read_file_list(); });
  text = peers_.broadcast(text);
  JobFiles files;
  peers_.agree("counting", [&] {
    const Job& job = loaded.job;
    const bool restarts = folder_.owns_job(loaded.file);
    if (resumes || restarts) files = recorded_files(text, job);
    if (!restarts) files.eval.clear();
    if (peers_.rank() == 0 && !files.train.empty()) warn(left_out_files(files.train, job));
    if (files.train.empty()) files.train = list_data(job, job.data.train, "data.train");
    // The bad row may have been the start of one that was still being written.
    bad_data_step_ = recorded_bad_data_step(text);
    if (bad_data_step_ >= 0) {
      for (ListedFile& file : files.train) file.bytes = 0;
    }
    // Hashes that were made earlier decide how the text of ids is to be read.
    if (const std::string& first = files.train.front().path;
        !loaded.given.contains("data.id_text") && is_safetensors(first)) {
      IdText& rule = loaded.job.data.rules.id_text;
      rule = SampleShard(first, job, {}).id_text().value_or(rule);
    }
  });
  return files;
}

void Run::count_data(const JobFiles& files, bool resumes) {
  activity_.enter("counting the data");
  try {
    peers_.work_at_length("counting", [&](const Peers::Progress& progress) {
      const auto on_read = [&] {
        if (Supervision::is_told_to_stop()) throw SystemError("the job was told to stop");
        progress();
      };
      data_ = open_data(job_, files, {}, on_read);
      for (const DataFile& file : *data_.train.files) {
        if (!job_.train.shuffle || file.is_shard) continue;
        throw ConfigError(
            fmt::format("train.shuffle needs shards, and {} is text: tbe convert writes them",
                        printable(file.path)));
      }
      if (!resumes) check_both_labels(job_, data_.train, on_read);
    });
  } catch (const Error& error) {
    if (error.on_every_rank() && peers_.any(Supervision::is_told_to_stop())) interrupts_.handle();
    throw;
  }
  if (peers_.rank() == 0) {
    warn(data_.train.warnings);
    warn(data_.eval.warnings);
  }
  peers_.compare({fmt::format("{} samples to train on", data_.train.size()),
                  fmt::format("{} samples to evaluate on", data_.eval.size()),
                  fmt::format("training data of hash {:016x}", data_.train.contents()),
                  fmt::format("evaluation data of hash {:016x}", data_.eval.contents()),
                  "data.id_text = " + name_of(job_.data.rules.id_text)});
}

void Run::count_steps() {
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

void Run::announce(const Plan& plan, const std::string& origin, bool resumes) {
  const std::string ranks =
      fmt::format("{} on {}", counted(peers_.size(), "rank"), context_.hardware().description);
  bool owes_a_line = false;
  peers_.on_first_rank("output", [&] {
    progress_ =
        std::make_unique<Progress>(options_.progress, steps_, job_.train.log_every_steps > 0);
    if (was_finished_) {
      return progress_->tell(fmt::format(
          "{}\nthe run is already finished, so nothing has changed; the results are in {}", origin,
          printable(options_.out.string())));
    }
    warn(plan_warnings(job_.embeddings, plan));
    owes_a_line =
        folder_.begin(job_, plan, step(), resumes) < step() && status_.logged_step == step();
    folder_.write_file_list(
        file_list_text(job_, data_, resumes && step() <= bad_data_step_ ? bad_data_step_ : -1));
    const auto split = std::ranges::count_if(plan.tables, &TablePlan::is_split);
    log_event(options_.out, "start", step(), ranks);
    progress_->tell(fmt::format(
        "{}\n{}, {} of them split by rows\n{} to train on in {}, {} to evaluate on", ranks,
        counted(std::ssize(plan.tables), "table"), split, counted(data_.train.size(), "sample"),
        counted(steps_, "step"), data_.eval.size()));
  });
  if (was_finished_) return;
  owes_a_line_ = peers_.any(owes_a_line);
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
