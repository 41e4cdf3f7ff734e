#include "data/init/proposal.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <unordered_map>

#include "data/features.h"
#include "data/init/crosses.h"
#include "data/init/numbers.h"

namespace tbe {
namespace {

constexpr int64_t kDim = 16;
constexpr int kMostTableRows = 1 << 24;
constexpr size_t kMostCrosses = 8;

// Estimates the distinct ids of all the data. They grow with a power of the rows, whose exponent
// comes from the two halves of the surveyed rows.
double all_distinct_ids(const ColumnSurvey& column, const Survey& survey) {
  const auto seen = static_cast<double>(std::max<int64_t>(1, column.distinct_ids));
  const double power =
      std::log2(seen / static_cast<double>(std::max<int64_t>(1, column.early_distinct_ids)));
  return seen * std::pow(std::max(1.0, survey.all_rows / static_cast<double>(survey.rows)),
                         std::min(1.0, power));
}

// The positives have values of their own, or all lie on one side of the negatives.
bool gives_labels_away(const ColumnSurvey& column, const Survey& survey) {
  constexpr int64_t kFewest = 50;
  if (std::min(survey.positives, survey.rows - survey.positives) < kFewest) return false;
  std::unordered_map<uint64_t, float> label_of;
  std::array lows = {HUGE_VAL, HUGE_VAL};
  std::array highs = {-HUGE_VAL, -HUGE_VAL};
  bool values_tell = kFewest * column.distinct_ids < survey.rows;
  for (size_t row = 0; row < survey.labels.size(); ++row) {
    const float label = survey.labels[row];
    values_tell = values_tell && label_of.emplace(column.hashes[row], label).first->second == label;
    const size_t side = label == 1 ? 1 : 0;
    lows[side] = std::fmin(lows[side], column.values[row]);
    highs[side] = std::fmax(highs[side], column.values[row]);
  }
  return values_tell ||
         (column.numbers == survey.rows && (highs[0] < lows[1] || highs[1] < lows[0]));
}

// Small data needs a fair share to judge by, and large data no more than a million rows.
void choose_holdout(const Survey& survey, RowOrder::Kind order, DataConfig& data) {
  using enum RowOrder::Kind;
  constexpr int64_t kFewestRows = 5;
  if (survey.rows < kFewestRows || data.follow || data.holdout > 0 || !data.eval.empty()) return;
  const double share = std::clamp(10'000 / survey.all_rows, 0.1, 0.2);
  data.holdout = with_digits(std::min(share, 1e6 / survey.all_rows), 1);
  data.holdout_from = order == kByLabel || order == kByColumn ? HoldoutFrom::kRandom
                      : order == kNewestFirst                 ? HoldoutFrom::kStart
                                                              : HoldoutFrom::kEnd;
}

std::vector<Role> roles_of(const Survey& survey, std::span<const size_t> labelled) {
  std::vector<Role> roles(survey.columns.size());
  std::ranges::transform(survey.columns, roles.begin(), [&](const ColumnSurvey& column) {
    return role_of(column, survey, labelled);
  });
  return roles;
}

class Proposer {
 public:
  explicit Proposer(const Survey& survey) : survey_(survey) {
    for (const ColumnSurvey& column : survey.columns) names_.insert(column.name);
    DataConfig& data = found_.job.data = survey.data;
    // The holdout depends on the order of the rows, which shows only once the columns have roles.
    found_.order = order_of_rows(survey, roles_of(survey, survey.training_rows(data)));
    choose_holdout(survey, found_.order.kind, data);
    training_rows_ = survey.training_rows(data);
    roles_ = roles_of(survey, training_rows_);
    labels_ = without_holdout(survey.labels);
  }

  Proposal propose() && {
    for (size_t c = 0; c < roles_.size(); ++c) add_column(survey_.columns[c], roles_[c]);
    std::vector<DerivedConfig>& derived = found_.job.derived;
    for (const auto& [a, b] : find_crosses(categories_, labels_, kMostCrosses)) {
      add_derived({fmt::format("{} x {}", category_names_[a], category_names_[b]),
                   Derivation::kCross,
                   {category_names_[a], category_names_[b]}},
                  "in the sample, the labels depend on this combination");
      for (const size_t member : {a, b}) spare_.erase(category_names_[member]);
    }
    std::vector<TableConfig>& tables = found_.job.embeddings.tables;
    if (tables.empty())
      throw InputError(fmt::format("no column holds ids, categories or numbers that vary. {}",
                                   fmt::join(found_.notes, " ")));
    // A model needs at least one table.
    if (spare_.size() == tables.size()) spare_.erase(tables.front().name);
    const auto is_spare = [this](const auto& each) { return spare_.contains(each.name); };
    std::erase_if(tables, is_spare);
    std::erase_if(derived, is_spare);
    return std::move(found_);
  }

 private:
  // Buckets and crosses that were fitted to the holdout's labels would flatter the evaluation.
  template <class T>
  std::vector<T> without_holdout(const std::vector<T>& of_rows) const {
    std::vector<T> kept(training_rows_.size());
    for (size_t i = 0; i < kept.size(); ++i) kept[i] = of_rows[training_rows_[i]];
    return kept;
  }

  void add_column(const ColumnSurvey& column, const Role& role) {
    if (role.kind != Role::Kind::kNone && gives_labels_away(column, survey_)) {
      found_.warnings.push_back(
          found_.notes.emplace_back(quote(column.name) +
                                    " alone tells every label of the sample. Unless it is known "
                                    "before the label is, take it out of the job."));
    }
    switch (role.kind) {
      case Role::Kind::kNone:
        found_.notes.push_back(fmt::format("{} is left out: {}.", quote(column.name), role.reason));
        if (role.is_lost) found_.warnings.push_back(found_.notes.back());
        return;
      case Role::Kind::kCategory:
        return add_category(column, role.reason);
      case Role::Kind::kNumber:
        if (!role.reason.empty())
          found_.notes.push_back(fmt::format("{} holds {}.", quote(column.name), role.reason));
        return add_number(column);
      case Role::Kind::kTime:
        return add_time(column);
    }
  }

  // Every id gets a row of its own. Only a column with very many gets a limit.
  void add_category(const ColumnSurvey& column, const std::string& reason) {
    const double distinct = all_distinct_ids(column, survey_);
    TableConfig& table = add_table(
        column.name,
        fmt::format("{}about {:.0f} distinct ids", reason.empty() ? "" : reason + "; ", distinct));
    table.separator = column.separator;
    if (2 * distinct > kMostTableRows) table.rows = kMostTableRows;
    if (column.has_bags) {
      table.bag_size =
          std::round(10 * static_cast<double>(column.ids) / static_cast<double>(survey_.rows)) / 10;
      table.pooling = table.bag_size > 4 ? Pooling::kMean : Pooling::kSum;
    } else {
      offer_for_crosses(column.name, column.hashes);
    }
  }

  // The bottom MLP learns what is smooth in a number, and a table of its buckets what is not.
  void add_number(const ColumnSurvey& column) {
    found_.job.data.dense.push_back(column.name);
    found_.job.scaling.push_back(scaling_for(column));
    const Buckets buckets = buckets_for(without_holdout(column.values), labels_);
    if (buckets.boundaries.empty()) return;
    add_from_numbers(
        {column.name + " bucket", Derivation::kBuckets, {column.name}, "", buckets.boundaries},
        column);
    // With few samples for each column, a table that is not clearly needed mostly learns noise.
    if (!buckets.bend &&
        survey_.with_rarer_label(training_rows_) < 50 * static_cast<double>(roles_.size()))
      spare_.insert(category_names_.back());
  }

  // The times by which the rows are sorted get no periods, since all new rows would be in the last.
  bool add_periods(const ColumnSurvey& column) {
    std::vector<double> seconds(column.values.size());
    std::ranges::transform(column.values, seconds.begin(), in_seconds);
    const Buckets buckets = buckets_for(without_holdout(seconds), labels_);
    if (!buckets.matter || column.name == found_.order.column) return false;
    add_from_numbers({column.name + " period",
                      Derivation::kPeriod,
                      {column.name},
                      column.time_format,
                      buckets.boundaries},
                     column);
    return true;
  }

  // A part of the time is of use only if the data goes through it at least twice.
  void add_time(const ColumnSurvey& column) {
    std::set<double> hours;
    for (const double time : column.values) {
      if (!std::isnan(time)) hours.insert(std::floor(in_seconds(time) / 3600));
    }
    const double span = *hours.rbegin() - *hours.begin() + 1;
    const bool has_hours = std::ranges::any_of(
        hours, [&](double hour) { return std::fmod(hour - *hours.begin(), 24) != 0; });
    if (has_hours && span >= 2 * 24)
      add_from_numbers(
          {column.name + " hour", Derivation::kHour, {column.name}, column.time_format}, column);
    if (span > 13 * 24)
      add_from_numbers(
          {column.name + " weekday", Derivation::kWeekday, {column.name}, column.time_format},
          column);
    if (!add_periods(column) && span <= 13 * 24 && !(has_hours && span >= 2 * 24))
      found_.notes.push_back(quote(column.name) +
                             " is left out: it holds times, of too few days for their hours or "
                             "weekdays to come again.");
  }

  void add_from_numbers(const DerivedConfig& derived, const ColumnSurvey& column) {
    Categories ids;
    for (const double value : column.values)
      ids.push_back(id_of_number(derived, value).value_or(-1));
    offer_for_crosses(add_derived(derived, ""), ids);
  }

  std::string add_derived(DerivedConfig derived, const std::string& comment) {
    while (!names_.insert(derived.name).second || derived.name == survey_.data.label)
      derived.name += "'";
    add_table(derived.name, comment);
    return found_.job.derived.emplace_back(std::move(derived)).name;
  }

  TableConfig& add_table(const std::string& name, const std::string& comment) {
    found_.comments[name] = comment;
    return found_.job.embeddings.tables.emplace_back(
        TableConfig{.name = name, .dim = kDim, .ids = Ids::kKey});
  }

  void offer_for_crosses(const std::string& name, const Categories& ids) {
    category_names_.push_back(name);
    categories_.push_back(without_holdout(ids));
  }

  const Survey& survey_;
  std::vector<Role> roles_;
  /// The rows that are not held out, and their labels.
  std::vector<size_t> training_rows_;
  std::vector<float> labels_;
  std::set<std::string> names_;
  /// The derived columns that stay only if a cross needs them.
  std::set<std::string> spare_;
  std::vector<std::string> category_names_;
  std::vector<Categories> categories_;
  Proposal found_;
};

}  // namespace

Proposal propose_inputs(const Survey& survey) { return Proposer(survey).propose(); }

}  // namespace tbe
