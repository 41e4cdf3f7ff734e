#include "data/init/rows.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <numeric>
#include <utility>

#include "data/cursor.h"
#include "data/files.h"
#include "data/parquet/file.h"
#include "data/text/row.h"

namespace tbe {
namespace {

// The limits on what is kept, and on what is passed over to find it, in all files together.
constexpr double kMostRows = 200'000;
constexpr double kMostBytes = 32 << 20;
constexpr double kMostCells = 4'000'000;
constexpr double kMostScannedBytes = 256 << 20;
constexpr double kMostScannedCells = 100'000'000;
constexpr size_t kMostFiles = 16;

std::vector<std::string> pick_spread_files(const std::vector<std::string>& files) {
  std::vector<std::string> some(std::min(files.size(), kMostFiles));
  for (size_t i = 0; i < some.size(); ++i) some[i] = files[i * files.size() / some.size()];
  return some;
}

// Neighbours stay together, so that the sample shows how the rows are sorted.
bool is_sampled(int64_t row, double share) {
  constexpr int64_t kRun = 100;
  const int64_t run = row / kRun;
  return std::floor(static_cast<double>(run) * share) >
         std::floor(static_cast<double>(run - 1) * share);
}

double rows_to_keep(size_t columns, double files) {
  return std::min(kMostRows, kMostCells / static_cast<double>(columns)) / files;
}

// The next two call `take` for some of the rows of one of so many files, and return the number of
// all its rows, or an estimate.

double for_sampled_records(const std::string& path, const Columns& columns, double files,
                           const auto& take) {
  Records records = open_samples(path, columns);
  const auto file_bytes = static_cast<double>(std::filesystem::file_size(path));
  const auto text_bytes = [&] { return file_bytes / records.source().density(); };
  const auto offset = [&] { return static_cast<double>(records.position().offset); };
  const double scanned = std::min(text_bytes(), kMostScannedBytes / files);
  double share = 1;
  int64_t rows = 0;
  for (; records.next(); ++rows) {
    if (rows > 0 && offset() > kMostScannedBytes / files)
      return static_cast<double>(rows) * std::max(1.0, text_bytes() / offset());
    if (rows == 100) {
      const double kept_bytes =
          std::min(kMostBytes / files, rows_to_keep(columns.names.size(), files) * offset() / 100);
      share = std::min(1.0, kept_bytes / std::max(scanned, 1.0));
    }
    if (is_sampled(rows, share)) take(records, rows);
  }
  return static_cast<double>(rows);
}

double for_sampled_rows(const ParquetRows& file, double files, const auto& take) {
  const auto rows = static_cast<double>(file.row_groups().back());
  const double scanned =
      std::min(rows, kMostScannedCells / files / static_cast<double>(file.columns().size()));
  const double share = std::min(1.0, rows_to_keep(file.columns().size(), files) / scanned);
  for (int64_t row = 0; static_cast<double>(row) < scanned; ++row) {
    if (is_sampled(row, share)) take(row);
  }
  return rows;
}

bool starts_with_a_sample(const std::string& path, const DataConfig& data) {
  try {
    const Job job{.data = data};
    const Columns columns = find_columns(job, {}, path);
    Records records = open_samples(path, columns);
    Inputs inputs(job);
    if (records.next()) RecordReader(columns).add_to(inputs, records);
    return !inputs.labels.empty();
  } catch (const InputError&) {
    return false;
  }
}

double bytes_of_files(const std::vector<std::string>& paths) {
  double bytes = 0;
  for (const std::string& path : paths)
    bytes += static_cast<double>(std::filesystem::file_size(path));
  return bytes;
}

class RowSampler {
 public:
  explicit RowSampler(const DataConfig& data) : found_{data} {}

  SampledRows sample() && {
    const std::vector<std::string> files = list_files(found_.data.train, found_.data.rules.order);
    const std::vector<std::string> sampled = pick_spread_files(files);
    files_ = static_cast<double>(sampled.size());
    for (const std::string& path : sampled) add_file(path);
    if (found_.skipped.lines > 1 + std::ssize(found_.labels) / 10)
      throw InputError(found_.skipped.first);
    if (found_.labels.empty())
      found_.skipped.refuse_no_samples("DATA", files.front(), files.size() > 1);
    const double bytes = bytes_of_files(files);
    found_.all_rows *= bytes / bytes_of_files(sampled);
    const int64_t rows = std::ssize(found_.labels);
    const bool has_all = found_.all_rows == static_cast<double>(rows + found_.skipped.rows);
    if (has_all || bytes > kMostScannedBytes || found_.data.follow) {
      found_.numbers = {std::vector<int64_t>(rows), rows};
      std::iota(found_.numbers.of_rows.begin(), found_.numbers.of_rows.end(), 0);
    } else {
      found_.numbers = count_samples();
    }
    return std::move(found_);
  }

 private:
  void add_file(const std::string& path) {
    const FileFormat format = format_of(path);
    if (format == FileFormat::kSampleShard)
      throw InputError(printable(path) + " is a shard: give tbe init the text");
    in_files_.push_back({path, {}});
    skipped_before_file_ = found_.skipped.rows;
    found_.all_rows += format == FileFormat::kParquet ? add_parquet(path) : add_text(path);
  }

  // Makes the job's own counting pass.
  RowNumbers count_samples() const {
    Job job{.data = found_.data};
    if (found_.skipped.rows > 0) job.data.bad_rows = BadRows::kSkip;
    const Dataset all = open_files(job, list_data(job, job.data.train, "DATA"), "DATA");
    std::map<std::string, const DataFile*> by_path;
    for (const auto& file : all.files) by_path.emplace(file->listed.path, file.get());
    RowNumbers numbers{.samples = all.size()};
    for (const auto& [path, rows] : in_files_) {
      for (const int64_t row : rows) numbers.of_rows.push_back(by_path.at(path)->begin + row);
    }
    return numbers;
  }

  // A first file without the label's name may hold Criteo rows.
  Columns columns_of(const std::string& path) {
    try {
      return find_columns({.data = found_.data}, {}, path);
    } catch (const InputError&) {
      DataConfig criteo = found_.data;
      criteo.format = DataFormat::kCriteo;
      if (has_columns_ || !starts_with_a_sample(path, criteo)) throw;
      found_.data = criteo;
    }
    return find_columns({.data = found_.data}, {}, path);
  }

  // Returns the place in this file of each of the sample's columns.
  std::vector<size_t> match(const std::vector<std::string>& names, size_t label) {
    for (size_t c = 0; c < names.size() && !has_columns_; ++c) {
      if (c != label) found_.columns.push_back({names[c]});
    }
    has_columns_ = true;
    std::vector<size_t> places;
    for (SampledColumn& column : found_.columns) {
      const std::vector<size_t> own = places_of(column.name, names);
      if (column.name.empty() || column.name.starts_with("__index_level_")) {
        column.obstacle = "it has no name, like the row numbers that pandas writes";
      } else if (own.size() != 1 || same_but_case(column.name, found_.data.label)) {
        column.obstacle = "not every file has exactly one column of this name";
      }
      places.push_back(column.obstacle.empty() ? own.front() : kNoColumn);
    }
    return places;
  }

  void add_row(int64_t row, double label, const std::vector<size_t>& places, const auto& text_at) {
    in_files_.back().second.push_back(row - (found_.skipped.rows - skipped_before_file_));
    found_.labels.push_back(label >= found_.data.label_threshold.value_or(1) ? 1 : 0);
    for (size_t c = 0; c < places.size(); ++c)
      found_.columns[c].cells.emplace_back(places[c] == kNoColumn ? "" : text_at(places[c]));
  }

  double add_text(const std::string& path) {
    const Columns columns = columns_of(path);
    if (columns.names.empty()) return 0;
    const std::vector<size_t> places = match(columns.names, columns.places.label);
    const Job job{.data = found_.data};
    Inputs inputs(job);
    RecordReader rows(columns);
    return for_sampled_records(path, columns, files_, [&](Records& records, int64_t row) {
      try {
        inputs.clear();
        rows.add_to(inputs, records);
        add_row(row, inputs.labels.front(), places,
                [&](size_t place) { return records.cells()[place]; });
      } catch (const BadRow& bad) {
        found_.skipped.add(bad, records.lines());
      }
    });
  }

  double add_parquet(const std::string& path) {
    ParquetRows file(path);
    if (file.row_groups().back() == 0) return 0;
    const Job job{.data = found_.data};
    const Dataset labelled = open_files(job, {{path}}, "DATA");
    std::vector<size_t> places =
        match(file.names(), find_places(job, {}, file.names(), file.name()).label);
    for (size_t c = 0; c < places.size(); ++c) {
      if (places[c] == kNoColumn || file.columns()[places[c]].type != ValueType::kUnusable)
        continue;
      found_.columns[c].obstacle =
          "it has the type " + quote(file.columns()[std::exchange(places[c], kNoColumn)].type_name);
    }
    file.select(places);
    Cursor labels(job, labelled, false, [] {});
    Inputs inputs(job);
    return for_sampled_rows(file, files_, [&](int64_t row) {
      try {
        inputs.clear();
        labels.add_to(inputs, {&row, 1});
        file.load(row);
        add_row(row, inputs.labels.front(), places, [&](size_t place) {
          return file.columns()[place].text_of_row(row - file.first_loaded());
        });
      } catch (const BadRow& bad) {
        found_.skipped.add(bad, 1);
      }
    });
  }

  SampledRows found_;
  double files_ = 0;
  bool has_columns_ = false;
  /// Each sampled file, with the numbers that its sampled rows have in it.
  std::vector<std::pair<std::string, std::vector<int64_t>>> in_files_;
  int64_t skipped_before_file_ = 0;
};

}  // namespace

SampledRows sample_rows(const DataConfig& data) { return RowSampler(data).sample(); }

Skipped try_reading(const Job& job, int64_t& rows) {
  Skipped skipped;
  Inputs inputs(job);
  const auto attempt = [&](int64_t lines, const auto& read) {
    ++rows;
    try {
      inputs.clear();
      read();
    } catch (const BadRow& bad) {
      skipped.add(bad, lines);
    }
  };
  const std::vector<std::string> paths = pick_spread_files(list_files(job.data.train));
  const auto files = static_cast<double>(paths.size());
  for (const std::string& path : paths) {
    if (format_of(path) == FileFormat::kText) {
      const Columns columns = find_columns(job, {}, path);
      RecordReader reader(columns);
      for_sampled_records(path, columns, files, [&](Records& records, int64_t /*row*/) {
        attempt(records.lines(), [&] { reader.add_to(inputs, records); });
      });
    } else if (const ParquetRows file(path); file.row_groups().back() > 0) {
      const Dataset data = open_files(job, {{path}}, "DATA");
      Cursor cursor(job, data, false, [] {});
      for_sampled_rows(file, files,
                       [&](int64_t row) { attempt(1, [&] { cursor.add_to(inputs, {&row, 1}); }); });
    }
  }
  return skipped;
}

}  // namespace tbe
