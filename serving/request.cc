#include "serving/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace tbe {
namespace {

// Does to the ids of `ids = "index"` what the engine's router would.
void keep_rows_of(const TableConfig& table, BadIds bad_ids, IdBags& bags) {
  int64_t kept = 0;
  for (int64_t at = 0; int64_t& end : bags.ends) {
    for (; at < end; ++at) {
      const int64_t id = bags.ids[at];
      const int64_t row = table.has_row(id) ? id : 0;
      if (id == table.padding_id || row == table.padding_id) continue;
      if (row == id || bad_ids == BadIds::kRow0) bags.ids[kept++] = row;
    }
    end = kept;
  }
  bags.ids.resize(kept);
}

}  // namespace

Job for_serving(Job job) {
  job.data.train = job.data.eval = {};
  job.data.weight = job.data.group = job.embeddings.runtime.offload_folder = "";
  job.train = {};
  job.data.holdout = 0;
  job.data.follow = false;
  return job;
}

void GivenColumn::reset(ValueType new_type) {
  type = new_type;
  is_list = is_constant = has_time_zone = false;
  offsets.clear();
  is_null.clear();
  integers.clear();
  reals.clear();
  texts.clear();
  owned.clear();
}

Request::Request(const Job& job)
    : job_(job), inputs_(job), reader_(CellRules(job.data, {.label = false})) {
  const auto place_of = [this](const Input& input) -> size_t {
    const size_t place =
        std::ranges::find(columns_, input.column, &GivenColumn::name) - columns_.begin();
    if (place == columns_.size()) columns_.emplace_back().name = input.column;
    return place;
  };
  for (const Input& input : inputs_.numbers) places_.numbers.push_back(place_of(input));
  for (const Input& input : inputs_.bags) places_.bags.push_back(place_of(input));
}

std::vector<std::string> Request::names() const {
  std::vector<std::string> all(columns_.size());
  std::ranges::transform(columns_, all.begin(), &GivenColumn::name);
  return all;
}

size_t Request::place_among(size_t index, const std::vector<std::string>& names) const {
  const std::string& name = columns_[index].name;
  const std::vector<size_t> found = places_of(name, names);
  if (found.size() == 1) return found.front();
  throw InputError(fmt::format("there is {} column {}, which the model reads{}",
                               found.empty() ? "no" : "more than one", quote(name),
                               found.empty() ? suggestion(name, names) : ""));
}

int64_t Request::count_samples() const {
  const auto first = std::ranges::find(columns_, false, &GivenColumn::is_constant);
  if (first == columns_.end()) return 1;
  for (const GivenColumn& column : columns_) {
    if (column.is_constant || column.rows() == first->rows()) continue;
    throw InputError(fmt::format("column {} has {}, and column {} has {}", quote(first->name),
                                 counted(first->rows(), "row"), quote(column.name), column.rows()));
  }
  return first->rows();
}

int64_t Request::read() {
  inputs_.clear();
  const int64_t samples = count_samples();
  in_order_.resize(samples);
  std::iota(in_order_.begin(), in_order_.end(), 0);
  all_first_.assign(samples, 0);
  const auto add = [&](const GivenColumn& column, const auto& to, const auto& read_rows) {
    try {
      read_rows(column.is_constant ? all_first_ : in_order_);
    } catch (const BadCell& bad) {
      throw InputError(
          fmt::format("column {}, at index {}: {}", quote(column.name), to.size(), bad.what()));
    }
  };
  for (size_t i = 0; i < inputs_.numbers.size(); ++i) {
    const GivenColumn& column = columns_[places_.numbers[i]];
    if (column.is_list)
      throw InputError(fmt::format("column {} holds lists, and must hold one number in each row",
                                   quote(column.name)));
    add(column, inputs_.numbers[i].values,
        [&](const auto& rows) { reader_.add_numbers(column, rows, inputs_.numbers[i]); });
  }
  for (size_t i = 0; i < inputs_.bags.size(); ++i) {
    const GivenColumn& column = columns_[places_.bags[i]];
    add(column, inputs_.bags[i].ends,
        [&](const auto& rows) { reader_.add_bags(column, rows, inputs_.bags[i]); });
  }
  for (int64_t sample = 0; sample < samples && !inputs_.crosses.empty(); ++sample) {
    if (const std::string problem = inputs_.crowding_of(sample); !problem.empty())
      throw InputError(fmt::format("at index {}: {}", sample, problem));
  }
  inputs_.labels.resize(samples);
  inputs_.origins.resize(samples);
  return samples;
}

const Features& Request::take_features() {
  features_.take(job_, inputs_);
  for (size_t f = 0; const TableConfig& table : job_.embeddings.tables) {
    for (const size_t end = f + table.features.size(); f < end; ++f) {
      if (table.ids == Ids::kIndex)
        keep_rows_of(table, job_.embeddings.runtime.bad_ids, features_.bags[f]);
    }
  }
  return features_;
}

}  // namespace tbe
