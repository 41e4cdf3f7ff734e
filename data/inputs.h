// The columns that a job reads from its files, with their values for some samples. They are as the
// files give them: nothing is scaled, derived or reduced to a table's rows yet.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config/job.h"

namespace tbe {

constexpr int64_t kLargestBag = 1 << 16;
/// The place of a column that a file lacks.
constexpr size_t kNoColumn = SIZE_MAX;

struct Input {
  std::string column;
  /// The setting that names the column, for messages.
  std::string key;
  /// Data that is only to be scored may lack this column, as it may lack the label.
  bool goes_with_label = false;
};

struct NumberInput : Input {
  /// A time is a count from 1970, in seconds or in a smaller unit.
  enum class Kind { kNumber, kTime, kWeight };
  Kind kind = Kind::kNumber;
  std::string time_format{};
  /// It is compared with boundaries, so its last bits matter.
  bool is_compared = false;
  /// NaN stands for a missing value.
  std::vector<double> values{};
};

struct IdBags {
  std::vector<int64_t> ids{};
  std::vector<int64_t> ends{};

  int64_t begin_of(size_t bag) const { return bag == 0 ? 0 : ends[bag - 1]; }
  void end_bag() { ends.push_back(std::ssize(ids)); }
  void keep_first(size_t bags) {
    ids.resize(begin_of(bags));
    ends.resize(bags);
  }
};

/// Its ids are hashes, unless they are the row numbers of a table.
struct IdInput : Input, IdBags {
  std::string separator = "|";
  bool splits_at_bars = separator == "|";
  const TableConfig* rows_of = nullptr;
  /// If this is false, the engine deals with row numbers outside the table.
  bool checks_range = false;

  void add_hash(uint64_t hash) { ids.push_back(static_cast<int64_t>(hash)); }
  bool refuses(int64_t id) const {
    return checks_range && !rows_of->has_row(id) && id != rows_of->padding_id;
  }
  std::string refusal(int64_t id) const;
};

/// Where a feature's ids come from.
struct Recipe {
  /// Null for a column of the files.
  const DerivedConfig* derived = nullptr;
  /// Its place among the bags or, if it is derived from a number, among the numbers.
  size_t input = kNoColumn;
  /// What a cross combines.
  std::vector<Recipe> members{};
};

/// A source adds to the columns in any order, so long as each gets the same samples and `origins`
/// gets them last. The job must outlive it.
struct Inputs {
  explicit Inputs(const Job& job);

  size_t count() const { return origins.size(); }
  /// Drops what a source has added of the samples that it did not finish.
  void keep_whole_samples();
  void clear();
  /// Says why a cross would give this sample too many ids, or returns "".
  std::string crowding_of(size_t sample) const;

  /// 0 or 1 or, under a threshold, the column's number. NaN if there is none.
  std::vector<double> labels;
  /// Those of `data.dense` come first.
  std::vector<NumberInput> numbers;
  std::vector<IdInput> bags;
  /// [sample, key column]
  std::vector<std::string> keys;
  size_t key_columns = 0;
  /// Each stands for a sample's number and its text.
  std::vector<uint64_t> origins;

  /// There is one for each feature of each table, in order.
  std::vector<Recipe> features;
  /// The places of those that are crosses.
  std::vector<size_t> crosses;
  /// The place of the weight among the numbers, and of the group among the bags.
  size_t weight = kNoColumn;
  size_t group = kNoColumn;
};

/// Where `name` is among `names`: exactly or, failing that, in another case or Unicode form.
std::vector<size_t> places_of(const std::string& name, const std::vector<std::string>& names);

/// What is asked of a file beside the job's inputs.
struct Wanted {
  bool label = true;
  /// Columns to carry along as text.
  std::vector<std::string> keys{};
  /// If false, files that have no rows at all are no error.
  bool samples = true;
};

/// The places of the label, of each input and of each key among the columns of one file.
struct Places {
  size_t label = kNoColumn;
  std::vector<size_t> numbers{};
  std::vector<size_t> bags{};
  std::vector<size_t> keys{};
};

/// Throws InputError, whose message starts with `where`, for a column that is missing. If there is
/// no `advice` for that case, it suggests a name.
Places find_places(const Job& job, const Wanted& wanted, const std::vector<std::string>& names,
                   const std::string& where, const std::string& advice = "");

}  // namespace tbe
