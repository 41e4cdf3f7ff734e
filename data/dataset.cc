#include "data/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "config/id_text.h"
#include "data/cursor.h"
#include "data/files.h"
#include "data/safetensors/tensors.h"

namespace tbe {
namespace {

uint64_t chained(const Dataset& dataset, uint64_t DataFile::* hash) {
  uint64_t all = 0;
  for (const auto& file : dataset.files)
    all = XXH3_64bits_withSeed(&(*file.*hash), sizeof(all), all);
  return all;
}

}  // namespace

FileList Dataset::list() const {
  FileList all(files.size());
  std::ranges::transform(files, all.begin(), &DataFile::listed);
  return all;
}

uint64_t Dataset::signature() const { return chained(*this, &DataFile::signature); }
uint64_t Dataset::contents() const { return chained(*this, &DataFile::contents); }
uint64_t Dataset::spot_check() const { return chained(*this, &DataFile::spot_check); }

FileList list_data(const Job& job, const std::vector<std::string>& paths, const char* key) {
  if (paths.empty()) throw ConfigError(fmt::format("{} is missing: name the files to read", key));
  FileList all;
  for (std::string& path : list_files(paths, job.data.rules.order))
    all.push_back({std::move(path)});
  return all;
}

Dataset open_files(const Job& job, const FileList& listed, const char* key, const Wanted& wanted,
                   const OnRead& on_read) {
  Dataset dataset{.wanted = wanted};
  Counting counting{job, key, wanted, on_read};
  for (const ListedFile& entry : listed) {
    on_read();
    const auto count = is_safetensors(entry.path) ? count_sample_shard : count_text;
    dataset.end = counting.samples = dataset.files.emplace_back(count(entry, counting))->end;
  }
  const Skipped& skipped = counting.skipped;
  if (dataset.size() == 0) skipped.refuse_no_samples(key, listed.front().path, listed.size() > 1);
  dataset.bad_rows = skipped.rows;
  if (skipped.rows > 0) dataset.warnings.push_back(skipped.report(key));
  for (const auto& [topic, warning] : counting.warnings) dataset.warnings.push_back(warning);
  return dataset;
}

JobData open_data(const Job& job, const JobFiles& files, const Wanted& wanted,
                  const OnRead& on_read) {
  const DataConfig& config = job.data;
  const auto open = [&](const FileList& known, const std::vector<std::string>& paths,
                        const char* key) {
    return open_files(job, known.empty() ? list_data(job, paths, key) : known, key, wanted,
                      on_read);
  };
  JobData data{open(files.train, config.train, "data.train"), {}};
  if (!config.eval.empty()) data.eval = open(files.eval, config.eval, "data.eval");
  if (config.holdout > 0) {
    const int64_t count = data.train.size();
    const int64_t held = std::llround(config.holdout * static_cast<double>(count));
    if (held == 0 || held == count) {
      throw InputError(fmt::format("data.holdout = {} of {} samples leaves none to {} on",
                                   config.holdout, count, held == 0 ? "evaluate" : "train"));
    }
    data.train.end -= held;
    data.eval = {data.train.files, data.train.end, count, wanted};
  }
  return data;
}

void check_both_labels(const Job& job, const Dataset& train, const OnRead& on_read) {
  Cursor cursor(job, train, false, on_read);
  Samples one;
  std::optional<float> first;
  const bool ends_early = !job.train.shuffle && job.train.max_steps > 0 &&
                          job.train.max_steps <= (train.size() - 1) / job.train.batch_size;
  const int64_t samples = ends_early ? job.train.max_steps * job.train.batch_size : train.size();
  for (int64_t sample = 0; sample < samples; ++sample) {
    try {
      cursor.read({&sample, 1}, one);
    } catch (const InputError&) {
      return;  // its own error comes when its batch is due
    }
    if (one.labels.front() != first.value_or(one.labels.front())) return;
    first = one.labels.front();
  }
  const std::string sorted = ". If the rows are sorted by their label, shuffle them";
  throw InputError(
      fmt::format("all {} training samples have the label {}, so there is nothing to learn{}",
                  samples, first.value_or(0),
                  ends_early             ? sorted + "; otherwise raise train.max_steps"
                  : train.bad_rows > 0   ? "; " + train.warnings.front()
                  : job.data.holdout > 0 ? sorted
                                         : ""));
}

}  // namespace tbe
