#include "data/parser.h"

#include <fast_float/fast_float.h>
#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <charconv>
#include <cmath>
#include <numeric>

#include "config/text.h"
#include "config/validate.h"
#include "tbe/error.h"

namespace tbe {
namespace {

class Row {
 public:
  Row(Records& records, const Columns& columns)
      : records_(records), columns_(columns), cells_(records.cells()) {
    const size_t wanted = columns.names.size();
    if (cells_.size() == wanted) return;
    fail(std::min(cells_.size(), wanted),
         fmt::format("the row has {} columns, not {}", cells_.size(), wanted));
  }

  float label(size_t column) const {
    const double value = number(cells_[column]);
    if (value != 0 && value != 1) fail(column, quote(cells_[column]) + " is not a label, 0 or 1");
    return static_cast<float>(value);
  }

  float dense(size_t column) const {
    if (without_spaces(cells_[column]).empty()) return 0;
    const double value = number(cells_[column]);
    if (!std::isfinite(value)) fail(column, quote(cells_[column]) + " is not a finite number");
    return static_cast<float>(std::copysign(std::log1p(std::abs(value)), value));
  }

  void add_bag(size_t column, const TableConfig& table, bool check_range,
               std::vector<int64_t>& ids) const {
    for (std::string_view rest = cells_[column]; !rest.empty();) {
      const std::string_view item = rest.substr(0, rest.find('|'));
      rest.remove_prefix(std::min(rest.size(), item.size() + 1));
      if (item.empty()) continue;
      ids.push_back(table.ids == Ids::kHash
                        ? static_cast<int64_t>(XXH3_64bits(item.data(), item.size()) % table.rows)
                        : index(column, without_spaces(item), table, check_range));
    }
  }

 private:
  // NaN for what is not a number.
  static double number(std::string_view text) {
    text = without_spaces(text);
    if (text.starts_with('+')) text.remove_prefix(1);
    double value = NAN;
    return fast_float::from_chars(text.begin(), text.end(), value).ptr == text.end() ? value : NAN;
  }

  int64_t index(size_t column, std::string_view text, const TableConfig& table,
                bool check_range) const {
    int64_t id = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
    if (error != std::errc() || end != text.data() + text.size()) {
      fail(column,
           fmt::format(R"({} is not a row number, which ids = "index" asks for)", quote(text)));
    }
    if (check_range && (id < 0 || id >= table.rows)) {
      fail(column, fmt::format("id {} is out of range: table {} has {} rows", id, quote(table.name),
                               table.rows));
    }
    return id;
  }

  [[noreturn]] void fail(size_t column, const std::string& problem) const {
    const std::vector<std::string>& names = columns_.names;
    throw InputError(fmt::format("{}: column {}{}: {}", records_.where(), column + 1,
                                 column < names.size() ? " (" + quote(names[column]) + ")" : "",
                                 problem));
  }

  const Records& records_;
  const Columns& columns_;
  const std::vector<std::string_view>& cells_;
};

}  // namespace

void Samples::copy_part(int64_t begin, int64_t end, Samples& part) const {
  const int64_t columns = std::ssize(dense) / count();
  part.dense.assign(dense.begin() + begin * columns, dense.begin() + end * columns);
  part.labels.assign(labels.begin() + begin, labels.begin() + end);
  part.indices.clear();
  part.indices.reserve(indices.capacity());
  part.offsets.assign(1, 0);
  for (int64_t first = 0; first + 1 < std::ssize(offsets); first += count()) {
    for (int64_t bag = first + begin; bag < first + end; ++bag) {
      part.indices.insert(part.indices.end(), indices.begin() + offsets[bag],
                          indices.begin() + offsets[bag + 1]);
      part.offsets.push_back(std::ssize(part.indices));
    }
  }
}

Parser::Parser(const Job& job) : check_range_(job.embeddings.runtime.bad_ids == BadIds::kError) {
  for (const TableConfig& table : job.embeddings.tables) {
    features_.insert(features_.end(), features_of(table).size(), {&table, {}});
  }
}

void Parser::begin(int64_t count, Samples& samples) {
  count_ = count;
  samples.offsets.assign(features_.size() * count + 1, 0);
  samples.indices.clear();
  samples.dense.clear();
  samples.labels.clear();
  for (Feature& feature : features_) feature.ids.clear();
}

// Until `finish`, the offsets hold the bags' lengths.
void Parser::add(Records& records, const Columns& columns, Samples& samples) {
  const Row row(records, columns);
  samples.labels.push_back(row.label(columns.label));
  for (const size_t column : columns.dense) samples.dense.push_back(row.dense(column));
  for (size_t f = 0; f < features_.size(); ++f) {
    std::vector<int64_t>& ids = features_[f].ids;
    const int64_t before = std::ssize(ids);
    row.add_bag(columns.features[f], *features_[f].table, check_range_, ids);
    samples.offsets[f * count_ + samples.count()] = std::ssize(ids) - before;
  }
}

void Parser::finish(Samples& samples) {
  std::partial_sum(samples.offsets.begin(), samples.offsets.end(), samples.offsets.begin());
  for (const Feature& feature : features_) {
    samples.indices.insert(samples.indices.end(), feature.ids.begin(), feature.ids.end());
  }
}

}  // namespace tbe
