#include "data/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include <utility>
#include "base/files.h"
#include "config/id_text.h"
#include "config/names.h"
#include "data/cursor.h"
#include "data/files.h"
#include "data/row.h"
#include "data/shards.h"
#include "data/skipped.h"
#include "tbe/error.h"

namespace tbe {
namespace {

using OnRead = std::function<void()>;

bool has_only_grown(const ListedFile& file, const OnRead& on_read) {
  std::error_code missing;
  if (file.bytes == 0 ||
      std::cmp_less_equal(std::filesystem::file_size(file.path, missing), file.bytes))
    return false;
  FileHashes start;
  ByteStream(file.path, {.records = &start, .most_bytes = file.bytes}).pass_over(on_read);
  return start.whole() == file.hash;
}

void count_text(const Job& job, const Wanted& wanted, const OnRead& on_read, int64_t most_bytes,
                DataFile& file, Skipped& skipped) {
  file.columns = find_columns(job, wanted, file.path);
  if (file.columns.names.empty()) return;
  Batcher unused(job);
  Records records = open_samples(file.path, file.columns, on_read,
                                 {.records = &file.hashes, .most_bytes = most_bytes});
  while (records.next()) {
    const bool is_mark = (file.end - file.begin) % DataFile::kMarkDistance == 0;
    const std::string_view text = records.text();
    const uint64_t hash =
        is_mark ? XXH3_64bits_withSeed(text.data(), text.size(), file.spot_check) : 0;
    if (job.data.bad_rows == BadRows::kSkip) {
      try {
        unused.clear();
        TextRow(records, file.columns).add_to(unused);
      } catch (const BadRow& bad) {
        skipped.add(bad, records);
        file.bad_rows.push_back(records.position().offset);
        continue;
      }
    }
    ++file.end;
    if (!is_mark) continue;
    file.marks.push_back(records.position());
    file.spot_check = hash;
  }
  file.signature = file.hashes.whole();
}

// Returns whether its hashes were made by another rule than the job's.
bool count_shard(const Job& job, const Wanted& wanted, DataFile& file) {
  file.signature = signature_of(file.path);
  const SampleShard shard(file.path, job, wanted);
  file.end += shard.size();
  file.spot_check = shard.spot_check();
  return shard.id_text().value_or(job.data.rules.id_text) != job.data.rules.id_text;
}

template <class HashOf>
uint64_t chained(const std::vector<DataFile>& files, const HashOf& hash_of) {
  uint64_t all = 0;
  for (const DataFile& file : files) {
    const uint64_t own = std::invoke(hash_of, file);
    all = XXH3_64bits_withSeed(&own, sizeof(own), all);
  }
  return all;
}

}  // namespace

FileList Dataset::list() const {
  FileList all;
  for (const DataFile& file : *files)
    all.push_back({file.path, file.hashes.bytes, file.is_shard ? 0 : file.signature});
  return all;
}

uint64_t Dataset::signature() const { return chained(*files, &DataFile::signature); }
uint64_t Dataset::spot_check() const { return chained(*files, &DataFile::spot_check); }

uint64_t Dataset::contents() const {
  return chained(*files, [](const DataFile& file) {
    return file.is_shard ? file.spot_check : file.signature;
  });
}

FileList list_data(const Job& job, const std::vector<std::string>& paths, const char* key) {
  if (paths.empty()) throw ConfigError(fmt::format("{} is missing: name the files to read", key));
  FileList all;
  for (std::string& path : list_files(paths, job.data.rules.order))
    all.push_back({std::move(path)});
  return all;
}

Dataset open_files(const Job& job, const FileList& listed, const char* key, const Wanted& wanted,
                   const OnRead& on_read) {
  const auto files = std::make_shared<std::vector<DataFile>>();
  Dataset dataset{.files = files, .wanted = wanted};
  Skipped skipped;
  std::string grown;
  std::string other_hashes;
  for (const ListedFile& entry : listed) {
    DataFile& file = files->emplace_back(DataFile{.path = entry.path,
                                                  .is_shard = is_safetensors(entry.path),
                                                  .begin = dataset.end,
                                                  .end = dataset.end});
    on_read();
    if (file.is_shard) {
      if (count_shard(job, wanted, file)) other_hashes = file.path;
    } else {
      const bool has_grown = has_only_grown(entry, on_read);
      if (has_grown) grown = file.path;
      count_text(job, wanted, on_read, has_grown ? entry.bytes : INT64_MAX, file, skipped);
    }
    dataset.end = file.end;
  }
  if (dataset.size() == 0) skipped.refuse_no_samples(key, listed.front().path, listed.size() > 1);

  std::vector<std::string>& warnings = dataset.warnings;
  dataset.bad_rows = skipped.rows;
  if (skipped.rows > 0) warnings.push_back(skipped.report(key));
  if (job.data.bad_rows == BadRows::kSkip && std::ranges::any_of(*files, &DataFile::is_shard))
    warnings.push_back(fmt::format("data.bad_rows has no effect on the shards of {}", key));
  if (!grown.empty())
    warnings.push_back(printable(grown) +
                       " has grown since the run began; its new rows are left out");
  if (!other_hashes.empty()) {
    warnings.push_back(fmt::format(
        R"(the ids of {} were not hashed with data.id_text = "{}", so some may reach other rows )"
        "than their text would: convert the text again with this job",
        printable(other_hashes), name_of(job.data.rules.id_text)));
  }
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
  Batcher batcher(job);
  Cursor cursor(job, train, false, on_read);
  Samples one;
  std::optional<float> first;
  const bool ends_early = !job.train.shuffle && job.train.max_steps > 0 &&
                          job.train.max_steps <= (train.size() - 1) / job.train.batch_size;
  const int64_t samples = ends_early ? job.train.max_steps * job.train.batch_size : train.size();
  for (int64_t sample = 0; sample < samples; ++sample) {
    try {
      cursor.add_to(batcher, sample);
    } catch (const InputError&) {
      return;  // its own error comes when its batch is due
    }
    batcher.finish(one);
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
