#include "worker/start_up.h"

#include <fmt/format.h>

#include "base/console.h"
#include "base/text.h"
#include "config/names.h"
#include "config/write.h"
#include "data/safetensors/sample_shard.h"
#include "job/control/heartbeat.h"
#include "job/file_list.h"
#include "job/inherited_files.h"
#include "job/ranks.h"
#include "job/saved_run.h"
#include "runtime/checkpoint/directory.h"

namespace tbe {
namespace {

// Of the latest checkpoint that has one. Loading tells what is wrong with the others.
std::string latest_manifest_text(const std::vector<std::filesystem::path>& checkpoints) {
  for (const std::filesystem::path& path : checkpoints) {
    if (const std::optional manifest = manifest_if_readable(path);
        manifest && manifest->trainer != "null")
      return read_manifest_text(path);
  }
  return "";
}

void take_rules(Run& run, LoadedJob& loaded, bool resumes) {
  if (!resumes && run.options.init_from.empty()) return;
  std::string text;
  run.peers.on_first_rank("loading", [&] {
    text = latest_manifest_text(
        find_checkpoints(resumes ? run.folder.checkpoints() : run.options.init_from));
  });
  text = run.peers.broadcast(text);
  run.peers.agree("loading", [&] {
    if (!text.empty()) SavedRun::of(parse_manifest(text, {})).pass_rules_to(loaded, resumes);
  });
}

// A run goes on with the files that it began with. So does a restart before the first checkpoint,
// which shows by its job file. Only such a restart keeps the evaluation data too.
JobFiles choose_files(Run& run, LoadedJob& loaded, bool resumes) {
  std::string text;
  run.peers.on_first_rank("counting", [&] { text = run.folder.read_file_list(); });
  text = run.peers.broadcast(text);
  JobFiles files;
  run.peers.agree("counting", [&] {
    const Job& job = loaded.job;
    const bool restarts = run.folder.owns_job(loaded.file);
    if (resumes || restarts) files = recorded_files(text, job);
    if (!restarts) files.eval.clear();
    if (run.peers.rank() == 0 && !files.train.empty()) warn(left_out_files(files.train, job));
    if (files.train.empty()) files.train = list_data(job, job.data.train, "data.train");
    // The bad row may have been the start of one that was still being written.
    run.bad_data_step = recorded_bad_data_step(text);
    if (run.bad_data_step >= 0) {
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

void count_data(Run& run, const JobFiles& files, bool resumes) {
  run.activity.enter("counting the data");
  try {
    const Ranks ranks = ranks_of(run.peers, [] {
      if (Supervision::is_told_to_stop()) throw SystemError("the job was told to stop");
    });
    run.data = open_data(run.job, files, {}, ranks);
    ranks.work_at_length([&](const OnRead& on_read) {
      if (!resumes && ranks.rank == 0) check_both_labels(run.job, run.data.train, on_read);
    });
  } catch (const Error& error) {
    if (error.on_every_rank() && run.peers.any(Supervision::is_told_to_stop()))
      throw Stopped();  // NOLINT(*-exception-baseclass)
    throw;
  }
  if (run.peers.rank() == 0) {
    warn(run.data.train.warnings);
    warn(run.data.eval.warnings);
  }
}

void count_steps(Run& run) {
  run.planned_steps = run.job.data.follow
                          ? kNoEnd
                          : run.job.train.epochs * batches_per_epoch(run.job, run.data.train);
  if (run.job.train.max_steps > 0)
    run.planned_steps = std::min(run.planned_steps, run.job.train.max_steps);
  run.steps = run.last_step({});
  for (const auto& [section, optimizer] : {std::pair("optimizer", &run.job.embeddings.optimizer),
                                           {"dense_optimizer", &run.job.dense_optimizer}}) {
    if (optimizer->total_steps == 0) optimizer->total_steps = run.steps == kNoEnd ? 1 : run.steps;
    if (run.peers.rank() > 0 || optimizer->schedule == Schedule::kConstant ||
        optimizer->total_steps >= run.steps || optimizer->end_factor > 0)
      continue;
    warn({fmt::format("{}.total_steps is {}, so its rate is 0 for {} of this job", section,
                      optimizer->total_steps,
                      run.steps == kNoEnd
                          ? "all later steps"
                          : "the last " + counted(run.steps - optimizer->total_steps, "step"))});
  }
}

}  // namespace

Start start_up(Run& run, LoadedJob loaded, Reporter& reporter) {
  // Until training begins there is nothing to save.
  const auto look = [&] {
    if (Supervision::is_told_to_stop()) run.peers.raise(Peers::kInterrupt);
  };
  const RunInput input{run, look, [] { throw Stopped(); }};  // NOLINT(*-exception-baseclass)
  run.peers.compare(shared_settings(run.job));
  run.peers.compare({run.options.init_from.empty() ? "no --init-from" : "--init-from"});
  run.supervision.check_in(run.peers);
  run.peers.compare({run.options.trace.empty() ? "no --trace" : "--trace"});
  const Message targets = reporter.metrics().gather_targets(run.options.out);
  if (run.peers.rank() == 0) run.supervision.heartbeat().list_targets(targets);
  std::string earlier_plan;
  bool resumes = false;
  run.peers.on_first_rank("output", [&] {
    warn(loaded.warnings);
    warn(run.context.hardware().warnings);
    earlier_plan = run.folder.read_plan();
    resumes = !CheckpointDirectory(run.folder.checkpoints()).checkpoints(1).empty();
  });
  earlier_plan = run.peers.broadcast(earlier_plan);
  resumes = run.peers.any(resumes);
  take_rules(run, loaded, resumes);
  run.job.model = loaded.job.model;
  Plan plan;
  run.peers.agree("planning",
                  [&] { plan = plan_job(run.job, run.context.cluster(), earlier_plan); });
  const std::vector earlier = parse_plan(earlier_plan, run.job.embeddings, run.peers.size());
  if (resumes && !earlier.empty() && earlier != plan.tables && run.peers.rank() == 0)
    warn({"the run's plan.json no longer fits the settings or the memory, so it gets a new plan"});

  const bool follows = run.job.data.follow;
  if (follows && run.job.data.train.empty())
    throw ConfigError("data.train is missing: name the folder to follow", true);
  const JobFiles files = follows ? JobFiles() : choose_files(run, loaded, resumes);
  run.job.data.rules = loaded.job.data.rules;
  run.peers.compare({"data.id_text = " + name_of(run.job.data.rules.id_text)});
  if (!follows) count_data(run, files, resumes);
  count_steps(run);
  // A malformed row there would otherwise show only when the training is over.
  input.for_batches(run.data.eval, batches_per_epoch(run.job, run.data.eval), false,
                    [&](const Samples& samples) { run.eval_digest += samples.digest; });
  run.eval_digest = run.sum_over_ranks(run.eval_digest);
  run.activity.enter("allocating");
  run.peers.agree("allocation",
                  [&] { run.model = std::make_unique<Model>(run.context, run.job, plan); });
  if (follows) run.status.file.emplace();
  Start start = restore_run(run, input, loaded, resumes);
  if (!start.was_finished) {
    start.owes_a_line = reporter.begin(plan, start.origin, resumes);
    if (const std::optional<Checkpoint>& source = start.source)
      run.peers.on_first_rank("output",
                              [&] { warn(inherit_files(*source, run.job, run.options.out)); });
  } else if (run.peers.rank() == 0) {
    Progress(run.options.progress, run.steps, false)
        .tell(fmt::format(
            "{}\nthe run is already finished, so nothing has changed; the results are in {}",
            start.origin, printable(run.options.out.string())));
  }
  return start;
}

}  // namespace tbe
