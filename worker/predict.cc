#include "worker/predict.h"

#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "base/console.h"
#include "base/output.h"
#include "base/text.h"
#include "config/write.h"
#include "data/parquet/file.h"
#include "data/reader.h"
#include "data/text/columns.h"
#include "dense/logistic.h"
#include "job/file_list.h"
#include "job/ranks.h"
#include "job/run_folder.h"
#include "job/saved_run.h"
#include "worker/evaluator.h"
#include "worker/model.h"
#include "worker/score_file.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// Without DATA, it takes the run's evaluation data. A holdout lies in the training files.
FileList files_to_score(const Job& job, const PredictOptions& options) {
  if (!options.data.empty()) return list_data(job, options.data, "DATA");
  if (!job.data.eval.empty()) return list_data(job, job.data.eval, "data.eval");
  if (job.data.holdout == 0)
    throw ConfigError("the run has no evaluation data: name the files to score");
  const fs::path run = run_of(options.run);
  FileList files = recorded_files(run.empty() ? "" : RunFolder(run).read_file_list(), job).train;
  return files.empty() ? list_data(job, job.data.train, "data.train") : files;
}

// A name with commas is a list of names, unless the data has a column that is called so.
std::vector<std::string> names_to_keep(const Job& job, const PredictOptions& options,
                                       const std::string& file) {
  std::vector<std::string> names;
  for (const std::string& given : options.keys) {
    const FileFormat format = format_of(file);
    if (given.find(',') == given.npos || format == FileFormat::kSampleShard ||
        !places_of(given, format == FileFormat::kParquet ? ParquetRows(file).names()
                                                         : find_columns(job, {false}, file).names)
             .empty()) {
      names.push_back(given);
      continue;
    }
    std::istringstream list(given);
    for (std::string name; std::getline(list, name, ',');) names.emplace_back(without_spaces(name));
  }
  if (std::ranges::count(names, kScoreColumn) > 0)
    throw ConfigError(fmt::format("--keep {0} would give two columns named {0}", kScoreColumn));
  return names;
}

Dataset open_input(const Job& job, const PredictOptions& options, const FileList& files,
                   const Ranks& ranks) {
  const Wanted wanted{options.data.empty(), options.keys};
  if (!options.data.empty() || !job.data.eval.empty())
    return open_files(job, files, options.data.empty() ? "data.eval" : "DATA", wanted, ranks);
  JobData data = open_data(job, {.train = files}, wanted, ranks);
  data.eval.warnings = data.train.warnings;
  return data.eval;
}

ReplaceRule replace_rule(const PredictOptions& options, const FileList& files,
                         const ScoreFile& format) {
  const fs::path run = run_of(options.run);
  ReplaceRule rule{"an earlier file of scores with the same columns",
                   [&format](std::string_view start) { return format.is_earlier_output(start); },
                   run.empty() ? std::vector{options.run} : RunFolder(run).protected_paths(),
                   options.force};
  for (const ListedFile& file : files) rule.inputs.emplace_back(file.path);
  return rule;
}

std::vector<float> scores_of(std::vector<float> logits) {
  for (float& value : logits) {
    if (std::isnan(value)) throw NumericError("the model has diverged: it gives no score");
    value = static_cast<float>(sigmoid(value));
  }
  return logits;
}

std::string text_of(const Evaluation& result) {
  if (result.samples == 0) return "";
  return fmt::format("{}, of {}\n", result.text(6), counted(result.samples, "labelled sample"));
}

// Collective. Says for each key table how many of its ids it did not know.
std::string text_of_unknown_ids(Model& model, const Job& job, std::vector<std::string>& warnings) {
  constexpr double kAlmostAll = 0.95;
  std::string text;
  for (size_t t = 0; t < job.embeddings.tables.size(); ++t) {
    const TableConfig& table = job.embeddings.tables[t];
    const KeyCounts counts = table.has_keys() ? model.key_counts(t) : KeyCounts();
    if (counts.lookups == 0 || (counts.missed == 0 && job.derived_column(table.name) != nullptr))
      continue;
    const double share = static_cast<double>(counts.missed) / static_cast<double>(counts.lookups);
    text += fmt::format("{:>6.1f}% of {} had no row in table {}\n", 100 * share,
                        counted(counts.lookups, "id"), quote(table.name));
    if (share < kAlmostAll) continue;
    warnings.push_back(fmt::format(
        "table {} knows almost none of these ids, so the scores hardly depend on them: check that "
        "their columns are filled and written as in the training data",
        quote(table.name)));
  }
  return text;
}

void score(Context& context, const Job& job, PredictOptions options) {
  Peers& peers = context.peers();
  const Ranks ranks = ranks_of(peers);
  FileList files;
  std::unique_ptr<ScoreFile> format;
  peers.agree("counting", [&] {
    files = files_to_score(job, options);
    options.keys = names_to_keep(job, options, files.front().path);
    format = make_score_file(options);
  });
  std::optional<OutputFile> file;
  peers.on_first_rank("output", [&] {
    file.emplace(options.out == "-" ? "/dev/stdout" : options.out,
                 replace_rule(options, files, *format));
  });
  const Dataset data = open_input(job, options, files, ranks);
  if (peers.rank() == 0) warn(data.warnings);
  std::unique_ptr<Model> model;
  peers.agree("allocation", [&] {
    model = std::make_unique<Model>(context, job, plan_job(job, context.cluster()));
  });
  KnownCheckpoints unused;
  const auto check = [&](const Manifest& manifest) {
    const SavedRun saved = SavedRun::of(manifest);
    saved.check_same_rows(job);
    if (options.data.empty() && manifest.step > saved.status.holdout_step.value_or(manifest.step))
      throw ConfigError("it has learned the run's evaluation data, so name the data to score");
  };
  const Loaded loaded =
      model->load(options.run, unused, {.check = check, .find = [&](const fs::path& path) {
                                          return checkpoints_to_use(path, options.data.empty());
                                        }});
  peers.on_first_rank("output", [&] { format->begin(*file, data.list()); });

  Evaluator evaluator(peers, job);
  const int64_t batches = batches_per_epoch(job, data);
  const std::unique_ptr reader = make_reader(job, data, {batches}, ranks);
  for (int64_t batch = 0; batch < batches; ++batch) {
    while (!all_have_a_batch(peers, job, [&](double seconds) { return reader->await(seconds); })) {
    }
    const Samples& samples = reader->next();
    const std::vector<float> logits = model->predict(samples);
    std::string own;
    peers.agree("scoring", [&] { own = format->encode(samples.keys, scores_of(logits)); });
    evaluator.add(samples, logits);
    const std::vector<std::string> parts = peers.gather_on_first(own);
    peers.on_first_rank("output", [&] {
      for (const std::string& part : parts) format->write(part);
    });
  }
  const Evaluation result = evaluator.result();
  std::array counts = {static_cast<double>(model->bad_ids()),
                       static_cast<double>(format->guarded())};
  peers.sum(counts);
  std::vector<std::string> warnings = loaded.warnings;
  const std::string unknown_ids = text_of_unknown_ids(*model, job, warnings);
  peers.on_first_rank("output", [&] {
    format->finish();
    file->commit();
    warn(warnings);
    if (counts[0] > 0) warn({fmt::format("{} ids lay outside their tables", counts[0])});
    if (counts[1] > 0) {
      warn(
          {fmt::format("{} got a ' in front, so that no spreadsheet takes it for a formula; for a "
                       "join, pass --raw-keys to leave them unchanged",
                       counted(std::llround(counts[1]), "kept cell"))});
    }
    tell_of_output(
        *file, fmt::format("wrote {} to {}, from the model of step {}\n{}{}",
                           counted(data.size(), "score"),
                           options.out == "-" ? "standard output" : printable(options.out.string()),
                           loaded.checkpoint.manifest.step, text_of(result), unknown_ids));
  });
}

std::string job_in_checkpoint(const fs::path& path) {
  const std::optional<Manifest> manifest = manifest_if_readable(path);
  if (!manifest)
    throw InputError(quote(path.string()) + " is not the folder of a run, or of a checkpoint");
  std::string text = SavedRun::of(*manifest).job_text;
  if (text.empty())
    throw InputError(quote(path.string()) +
                     " does not hold its job: put it back among its run's checkpoints");
  return text;
}

}  // namespace

LoadedJob job_to_predict(const PredictOptions& options) {
  // Deduplication would make a repeated id count once in the share of those without a row.
  std::vector<std::string> overrides = {"monitoring.port=0", "runtime.graph_ids=0",
                                        "runtime.deduplicate_ids=false"};
  overrides.insert(overrides.end(), options.overrides.begin(), options.overrides.end());
  const fs::path run = run_of(options.run);
  LoadedJob loaded = run.empty() ? parse_job(job_in_checkpoint(options.run), overrides)
                                 : load_job(run / "job.toml", overrides);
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
