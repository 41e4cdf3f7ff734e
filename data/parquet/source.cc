// A Parquet file as a source of samples.

#include "data/source.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "data/parquet/values.h"
#include "data/text/numbers.h"

namespace tbe {
namespace {

// The job's columns of one file.
class ParquetInputs {
 public:
  ParquetInputs(ParquetRows rows, const Job& job, const Wanted& wanted, NegativeLabel negative)
      : rows_(std::move(rows)),
        places_(find_places(job, wanted, rows_.names(), rows_.name())),
        reader_([&] {
          CellRules rules(job.data, wanted);
          rules.negative = negative;
          return rules;
        }()) {
    std::vector<size_t> all;
    const auto take = [&](const std::vector<size_t>& places, bool takes_lists) {
      for (const size_t place : places) check_type(place, takes_lists);
      all.insert(all.end(), places.begin(), places.end());
    };
    take({places_.label}, false);
    take(places_.numbers, false);
    take(places_.bags, true);
    take(places_.keys, true);
    rows_.select(all);
  }

  // It reads the labels alone, and so must not be used afterwards.
  NegativeLabel find_negative_label(Numbers rule) && {
    NegativeLabel negative;
    if (places_.label == kNoColumn) return negative;
    rows_.select({places_.label});
    const int64_t end = std::min<int64_t>(rows_.row_groups().back(), NegativeLabel::kFirstLabels);
    for (int64_t row = 0; row < end; ++row) {
      rows_.load(row);
      const std::string text =
          rows_.columns()[places_.label].text_of_row(row - rows_.first_loaded());
      if (!negative.see(read_label(text, rule).value_or(1))) break;
    }
    return negative;
  }

  // Adds these rows, which rise, to all of `inputs` but the origins. `whole` is told how many more
  // are in all columns. A bad row throws BadRow once those before it are in.
  void add_to(Inputs& inputs, std::span<const int64_t> rows, const auto& whole) {
    while (!rows.empty()) {
      rows_.load(rows.front());
      loaded_.assign(rows.begin(), std::ranges::lower_bound(rows, rows_.end_of_loaded()));
      for (int64_t& row : loaded_) row -= rows_.first_loaded();
      rows = rows.subspan(loaded_.size());
      try {
        add_loaded(inputs, loaded_);
        whole(loaded_.size());
      } catch (const BadRow&) {
        inputs.keep_whole_samples();
        for (const int64_t& row : loaded_) {
          add_loaded(inputs, {&row, 1});
          whole(1);
        }
      }
    }
  }

 private:
  void check_type(size_t place, bool takes_lists) const {
    if (place == kNoColumn) return;
    const LoadedColumn& column = rows_.columns()[place];
    if (column.type != ValueType::kUnusable && (takes_lists || !column.is_list)) return;
    throw InputError(fmt::format("{}: column {} has the type {}, and must hold {}", rows_.name(),
                                 quote(column.name), printable(column.type_name),
                                 takes_lists ? "numbers, text or times, or a plain list of those"
                                             : "one number in each row"));
  }

  // It goes column by column, so its error has the right row only if it gets one row.
  void add_loaded(Inputs& inputs, std::span<const int64_t> rows) {
    const LoadedColumn* column = nullptr;
    const auto has = [&](size_t place) {
      column = place == kNoColumn ? nullptr : &rows_.columns()[place];
      return column != nullptr;
    };
    try {
      for (const int64_t row : rows)
        inputs.labels.push_back(has(places_.label) ? reader_.label(*column, row) : NAN);
      for (size_t i = 0; i < places_.numbers.size(); ++i) {
        NumberInput& input = inputs.numbers[i];
        if (has(places_.numbers[i])) reader_.add_numbers(*column, rows, input);
        input.values.resize(inputs.labels.size(), NAN);
      }
      for (size_t i = 0; i < places_.bags.size(); ++i) {
        IdInput& input = inputs.bags[i];
        if (has(places_.bags[i])) reader_.add_bags(*column, rows, input);
        input.ends.resize(inputs.labels.size(), std::ssize(input.ids));
      }
    } catch (const BadCell& bad) {
      throw BadRow(fmt::format("{}: row {}: column {}: {}", rows_.name(),
                               rows_.first_loaded() + rows.front() + 1, quote(column->name),
                               bad.what()));
    }
    for (size_t sample = inputs.count(); const int64_t row : rows) {
      if (const std::string problem = inputs.crowding_of(sample++); !problem.empty())
        throw BadRow(
            fmt::format("{}: row {}: {}", rows_.name(), rows_.first_loaded() + row + 1, problem));
      for (const size_t place : places_.keys)
        inputs.keys.push_back(rows_.columns()[place].text_of_row(row));
    }
  }

  ParquetRows rows_;
  Places places_;
  ValueReader reader_;
  std::vector<int64_t> loaded_;
};

struct ParquetFile final : DataFile {
  void count(Counting& counting) override;
  void find_bad_rows(Counting& counting, int64_t rows);
  // The number of samples before this row.
  int64_t samples_before(int64_t row) const;

  nlohmann::json notes() const override { return std::tie(negative.refused, gaps); }
  void take_notes(const nlohmann::json& notes) override {
    negative.refused = notes[0];
    notes[1].get_to(gaps);
  }
  std::unique_ptr<Source> open(const Job& job, const Wanted& wanted,
                               const OnRead& on_read) const override;

  NegativeLabel negative;
  /// For each row that is skipped, the number of samples before it.
  std::vector<int64_t> gaps;
};

class ParquetSource final : public Source {
 public:
  ParquetSource(const ParquetFile& file, ParquetInputs columns)
      : file_(file), columns_(std::move(columns)) {}

  void add_to(Inputs& inputs, std::span<const int64_t> samples) override {
    rows_.clear();
    for (const int64_t sample : samples) {
      const int64_t own = sample - file_.begin;
      rows_.push_back(own + (std::ranges::upper_bound(file_.gaps, own) - file_.gaps.begin()));
    }
    columns_.add_to(inputs, rows_, [&](size_t count) {
      std::ranges::copy(samples.first(count), std::back_inserter(inputs.origins));
      samples = samples.subspan(count);
    });
  }

 private:
  const ParquetFile& file_;
  ParquetInputs columns_;
  std::vector<int64_t> rows_;
};

std::unique_ptr<Source> ParquetFile::open(const Job& job, const Wanted& wanted,
                                          const OnRead& /*on_read*/) const {
  ParquetRows rows(listed.path);
  if (rows.footer_hash() != spot_check) refuse_changed_file(listed.path);
  return std::make_unique<ParquetSource>(*this,
                                         ParquetInputs(std::move(rows), job, wanted, negative));
}

void ParquetFile::find_bad_rows(Counting& counting, int64_t rows) {
  ParquetInputs columns(ParquetRows(listed.path), counting.job, counting.wanted, negative);
  Inputs unused(counting.job);
  std::vector<int64_t> run;
  for (int64_t next = 0; next < rows;) {
    counting.on_read();
    run.resize(std::min<int64_t>(64, rows - next));
    std::iota(run.begin(), run.end(), next);
    try {
      unused.clear();
      columns.add_to(unused, run, [&](size_t count) { next += static_cast<int64_t>(count); });
    } catch (const BadRow& bad) {
      counting.skipped.add(bad, 1);
      gaps.push_back(next++ - std::ssize(gaps));
    }
  }
}

int64_t ParquetFile::samples_before(int64_t row) const {
  const auto is_before = [&](const int64_t& gap) { return gap + (&gap - gaps.data()) < row; };
  return row - (std::ranges::partition_point(gaps, is_before) - gaps.begin());
}

void ParquetFile::count(Counting& counting) {
  const DataConfig& data = counting.job.data;
  ParquetRows rows(listed.path);
  const std::vector<int64_t> row_groups = rows.row_groups();
  listed = {listed.path};
  signature = own_signature;
  hashes.first = hashes.all = spot_check = rows.footer_hash();
  // An empty part may have no columns, or none with a type.
  if (row_groups.back() == 0) return;
  negative = ParquetInputs(std::move(rows), counting.job, counting.wanted, {})
                 .find_negative_label(data.rules.numbers);
  if (data.bad_rows == BadRows::kSkip) find_bad_rows(counting, row_groups.back());
  samples = samples_before(row_groups.back());
  for (const int64_t row : row_groups) {
    constexpr int64_t kSmallestBlock = 2048;
    const int64_t start = samples_before(row);
    if (start >= starts.back() + kSmallestBlock && start < samples) starts.push_back(start);
  }
}

}  // namespace

std::shared_ptr<DataFile> make_parquet_file() { return std::make_shared<ParquetFile>(); }

}  // namespace tbe
