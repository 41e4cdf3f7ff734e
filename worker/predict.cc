#include "worker/predict.h"

#include <fmt/format.h>

#include <cmath>

#include "base/console.h"
#include "base/output.h"
#include "base/text.h"
#include "config/write.h"
#include "data/reader.h"
#include "dense/logistic.h"
#include "job/file_list.h"
#include "job/run_folder.h"
#include "job/saved_run.h"
#include "worker/input.h"
#include "worker/model.h"
#include "worker/score_file.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// Without DATA, it takes the run's evaluation data. A holdout is the end of the training files.
FileList files_to_score(const Job& job, const PredictOptions& options) {
  if (!options.data.empty()) return list_data(job, options.data, "DATA");
  if (!job.data.eval.empty()) return list_data(job, job.data.eval, "data.eval");
  if (job.data.holdout == 0)
    throw ConfigError("the run has no evaluation data: name the files to score");
  FileList files = recorded_files(RunFolder(options.run).read_file_list(), job).train;
  return files.empty() ? list_data(job, job.data.train, "data.train") : files;
}

Dataset open_input(const Job& job, const PredictOptions& options, const FileList& files,
                   const Peers::Progress& progress) {
  const Wanted wanted{options.data.empty(), options.keys};
  if (!options.data.empty() || !job.data.eval.empty())
    return open_files(job, files, options.data.empty() ? "data.eval" : "DATA", wanted, progress);
  JobData data = open_data(job, {.train = files}, wanted, progress);
  data.eval.warnings = data.train.warnings;
  return data.eval;
}

ReplaceRule replace_rule(const PredictOptions& options, const FileList& files,
                         const std::string& header) {
  ReplaceRule rule{"an earlier file of scores with the same columns",
                   [header](std::string_view start) { return holds_scores(start, header); },
                   RunFolder(options.run).protected_paths(), options.force};
  for (const ListedFile& file : files) rule.inputs.emplace_back(file.path);
  return rule;
}

void add_batch(const Samples& samples, const std::vector<float>& logits, ScoreLines& lines,
               Scores& scores) {
  for (size_t b = 0; b < logits.size(); ++b) {
    if (std::isnan(logits[b])) throw NumericError("the model has diverged: it gives no score");
    const size_t keys = samples.keys.size() / logits.size();
    for (size_t k = 0; k < keys; ++k) lines.add_key(samples.keys[b * keys + k]);
    lines.add_score(static_cast<float>(sigmoid(logits[b])));
    if (!std::isnan(samples.labels[b])) scores.add(logits[b], samples.labels[b]);
  }
}

std::string text_of(const Evaluation& result) {
  if (result.samples == 0) return "";
  return fmt::format("AUC {}, log loss {:.6f}, of {}\n",
                     result.auc ? fmt::format("{:.6f}", *result.auc) : "undefined", result.logloss,
                     counted(result.samples, "labelled sample"));
}

// Collective. Says for each key table how many of its ids it did not know.
std::string text_of_unknown_ids(Model& model, const Job& job, std::vector<std::string>& warnings) {
  constexpr double kAlmostAll = 0.95;
  std::string text;
  for (size_t t = 0; t < job.embeddings.tables.size(); ++t) {
    const TableConfig& table = job.embeddings.tables[t];
    const KeyCounts counts = table.has_keys() ? model.key_counts(t) : KeyCounts();
    if (counts.lookups == 0) continue;
    const double share = static_cast<double>(counts.missed) / static_cast<double>(counts.lookups);
    text += fmt::format("{:>6.1f}% of {} had no row in table {}\n", 100 * share,
                        counted(counts.lookups, "id"), quote(table.name));
    if (share < kAlmostAll) continue;
    warnings.push_back(fmt::format(
        "table {} knows almost none of these ids, so the scores hardly depend on them: check that "
        "they are written as in the training data",
        quote(table.name)));
  }
  return text;
}

void score(Context& context, const Job& job, const PredictOptions& options) {
  Peers& peers = context.peers();
  FileList files;
  peers.agree("counting", [&] { files = files_to_score(job, options); });
  ScoreLines lines(options.raw_keys);
  std::string header;
  std::optional<OutputFile> file;
  peers.on_first_rank("output", [&] {
    for (const std::string& key : options.keys) lines.add_key(key);
    lines.add_heading();
    header = lines.take();
    file.emplace(options.out, replace_rule(options, files, header));
  });
  Dataset data;
  peers.work_at_length("counting", [&](const Peers::Progress& progress) {
    data = open_input(job, options, files, progress);
  });
  peers.compare({fmt::format("{} samples to score", data.size()),
                 fmt::format("data of hash {:016x}", data.contents())});
  if (peers.rank() == 0) warn(data.warnings);
  std::unique_ptr<Model> model;
  peers.agree("allocation", [&] {
    model = std::make_unique<Model>(context, job, plan_job(job, context.cluster()));
  });
  KnownCheckpoints unused;
  const Loaded loaded = model->load(options.run, unused, {.check = [&](const Manifest& saved) {
                                      SavedRun::of(saved).check_same_rows(job);
                                    }});
  peers.on_first_rank("output", [&] { file->write(header); });

  Scores scores;
  const int64_t batches = batches_per_epoch(job, data);
  Reader reader(job, data, {batches, peers.rank(), peers.size()});
  for (int64_t batch = 0; batch < batches; ++batch) {
    while (!all_have_a_batch(peers, job, [&](double seconds) { return reader.await(seconds); })) {
    }
    const Samples& samples = reader.next();
    const std::vector<float> logits = model->predict(samples);
    peers.agree("scoring", [&] { add_batch(samples, logits, lines, scores); });
    const std::vector<std::string> parts = peers.gather_on_first(lines.take());
    peers.on_first_rank("output", [&] {
      for (const std::string& part : parts) file->write(part);
    });
  }
  const Evaluation result = scores.evaluation([&](std::span<double> counts) { peers.sum(counts); });
  std::array counts = {static_cast<double>(model->bad_ids()), static_cast<double>(lines.guarded())};
  peers.sum(counts);
  std::vector<std::string> warnings = loaded.warnings;
  const std::string unknown_ids = text_of_unknown_ids(*model, job, warnings);
  peers.on_first_rank("output", [&] {
    file->commit();
    warn(warnings);
    if (counts[0] > 0) warn({fmt::format("{} ids lay outside their tables", counts[0])});
    if (counts[1] > 0) {
      warn(
          {fmt::format("{} got a ' in front, so that no spreadsheet takes it for a formula; for a "
                       "join, pass --raw-keys to leave them unchanged",
                       counted(std::llround(counts[1]), "kept cell"))});
    }
    tell_of_output(*file,
                   fmt::format("wrote {} to {}, from the model of step {}\n{}{}",
                               counted(data.size(), "score"), printable(options.out.string()),
                               loaded.checkpoint.manifest.step, text_of(result), unknown_ids));
  });
}

}  // namespace

LoadedJob job_to_predict(const PredictOptions& options) {
  if (!RunFolder(options.run).holds_a_run())
    throw InputError(quote(options.run.string()) + " is not the folder of a run");
  if (std::ranges::count(options.keys, kScoreColumn) > 0)
    throw ConfigError(fmt::format("--keep {0} would give two columns named {0}", kScoreColumn));
  // Deduplication would make a repeated id count once in the share of those without a row.
  std::vector<std::string> overrides = {"monitoring.port=0", "runtime.graph_ids=0",
                                        "runtime.deduplicate_ids=false"};
  overrides.insert(overrides.end(), options.overrides.begin(), options.overrides.end());
  LoadedJob loaded = load_job(options.run / "job.toml", overrides);
  std::erase_if(loaded.warnings, [&](const std::string& warning) {
    return options.overrides.empty() || warning.find("monitoring.address") != std::string::npos;
  });
  for (const std::string& assignment : options.overrides) {
    for (const char* key : {"data.train", "data.eval", "data.holdout"}) {
      if (!options.data.empty() && assignment.starts_with(key))
        loaded.warnings.push_back(fmt::format("{} has no effect: DATA is given", key));
    }
  }
  return loaded;
}

void predict(const LoadedJob& loaded, const PredictOptions& options,
             const std::shared_ptr<Communicator>& communicator) {
  Context context(loaded.job.embeddings, communicator);
  context.peers().compare(shared_settings(loaded.job));
  if (context.rank() == 0) {
    warn(loaded.warnings);
    warn(context.hardware().warnings);
  }
  context.telling_peers([&] { score(context, loaded.job, options); });
}

}  // namespace tbe
