#include "data/dataset.h"

#include <fmt/format.h>

#include <algorithm>

#include "config/id_text.h"
#include "data/cursor.h"
#include "data/files.h"

namespace tbe {
namespace {

uint64_t chained(const Dataset& dataset, uint64_t DataFile::* hash) {
  uint64_t all = 0;
  for (const auto& file : dataset.files)
    all = XXH3_64bits_withSeed(&(*file.*hash), sizeof(all), all);
  return all;
}

}  // namespace

std::vector<int64_t> Dataset::blocks() const {
  std::vector<int64_t> firsts;
  for (const auto& file : files) {
    for (const int64_t start : file->starts) {
      const int64_t held = split.held_below(file->begin + start);
      firsts.push_back(is_holdout ? held : file->begin + start - held);
    }
  }
  firsts.push_back(size());
  firsts.erase(std::ranges::unique(firsts).begin(), firsts.end());
  return firsts;
}

bool Dataset::is_mapped() const { return std::ranges::all_of(files, &DataFile::is_mapped); }

FileList Dataset::list() const {
  FileList all(files.size());
  std::ranges::transform(files, all.begin(), &DataFile::listed);
  return all;
}

uint64_t Dataset::signature() const { return chained(*this, &DataFile::signature); }
uint64_t Dataset::spot_check() const { return chained(*this, &DataFile::spot_check); }

FileList list_data(const Job& job, const std::vector<std::string>& paths, const char* key) {
  if (paths.empty()) throw ConfigError(fmt::format("{} is missing: name the files to read", key));
  FileList all;
  for (std::string& path : list_files(paths, job.data.rules.order))
    all.push_back({std::move(path)});
  return all;
}

JobData open_data(const Job& job, JobFiles files, const Wanted& wanted, const Ranks& ranks) {
  const DataConfig& config = job.data;
  ranks.work_at_length([&](const OnRead& /*on_read*/) {
    if (files.train.empty()) files.train = list_data(job, config.train, "data.train");
    if (files.eval.empty() && !config.eval.empty())
      files.eval = list_data(job, config.eval, "data.eval");
  });
  JobData data{open_files(job, files.train, "data.train", wanted, ranks), {}};
  if (!config.eval.empty()) data.eval = open_files(job, files.eval, "data.eval", wanted, ranks);
  if (config.holdout == 0) return data;
  const int64_t count = data.train.size();
  data.train.split = {count, config};
  const int64_t held = data.train.split.held();
  if (held == 0 || held == count) {
    throw InputError(fmt::format("data.holdout = {} of {} samples leaves none to {} on",
                                 config.holdout, count, held == 0 ? "evaluate" : "train"),
                     true);
  }
  data.eval = {data.train.files, data.train.split, true, wanted};
  return data;
}

void check_both_labels(const Job& job, const Dataset& train, const OnRead& on_read) {
  Cursor cursor(job, train, false, on_read);
  Inputs one(job);
  std::optional<int> first;
  const bool ends_early = !job.train.shuffle && job.train.max_steps > 0 &&
                          job.train.max_steps <= (train.size() - 1) / job.train.batch_size;
  const int64_t samples = ends_early ? job.train.max_steps * job.train.batch_size : train.size();
  for (int64_t sample = 0; sample < samples; ++sample) {
    try {
      one.clear();
      cursor.add_to(one, {&sample, 1});
    } catch (const InputError&) {
      return;  // its own error comes when its batch is due
    }
    const int label = one.labels.front() >= job.data.label_threshold.value_or(1) ? 1 : 0;
    if (label != first.value_or(label)) return;
    first = label;
  }
  const std::string sorted =
      R"(. If the rows are sorted by their label, set train.shuffle = true and data.holdout_from = "random")";
  throw InputError(
      fmt::format("all {} training samples have the label {}, so there is nothing to learn{}",
                  samples, first.value_or(0),
                  ends_early                 ? sorted + "; otherwise raise train.max_steps"
                  : job.data.label_threshold ? ": check data.label_threshold"
                  : train.bad_rows > 0       ? "; " + train.warnings.front()
                  : job.data.holdout > 0     ? sorted
                                             : ""));
}

}  // namespace tbe
