#include "data/inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/encoding.h"
#include "base/text.h"
#include "config/validate.h"

namespace tbe {
namespace {

// A cross splits a column's cells as the table does that reads the column itself.
std::string separator_of_column(const Job& job, const std::string& column,
                                const TableConfig& otherwise) {
  for (const TableConfig& table : job.embeddings.tables) {
    if (std::ranges::count(features_of(table), column) > 0) return table.separator;
  }
  return otherwise.separator;
}

Recipe add_derived(const Job& job, const DerivedConfig& derived, const TableConfig& table,
                   Inputs& inputs) {
  const std::string key = "derived." + derived.name + ".columns";
  Recipe recipe{&derived};
  if (derived.type != Derivation::kCross) {
    using enum NumberInput::Kind;
    recipe.input = inputs.numbers.size();
    inputs.numbers.push_back({{derived.columns.front(), key},
                              derived.reads_times() ? kTime : kNumber,
                              derived.format,
                              derived.type == Derivation::kBuckets});
    return recipe;
  }
  for (const std::string& column : derived.columns) {
    if (const DerivedConfig* member = job.derived_column(column)) {
      recipe.members.push_back(add_derived(job, *member, table, inputs));
      continue;
    }
    recipe.members.push_back({nullptr, inputs.bags.size()});
    inputs.bags.push_back({{column, key}, {}, separator_of_column(job, column, table)});
  }
  return recipe;
}

// It stops at the first product that is too large, even if a later bag is empty.
int64_t most_ids(const Inputs& inputs, const Recipe& recipe, size_t sample) {
  if (recipe.derived == nullptr)
    return inputs.bags[recipe.input].ends[sample] - inputs.bags[recipe.input].begin_of(sample);
  int64_t product = 1;
  for (const Recipe& member : recipe.members) {
    if (product <= kLargestBag)
      product = std::max<int64_t>(1, product) * most_ids(inputs, member, sample);
  }
  return product;
}

bool names_match(std::string_view a, std::string_view b) {
  if (same_but_case(a, b)) return true;
  std::string scratch_a;
  std::string scratch_b;
  return !is_ascii(a) && !is_ascii(b) &&
         same_but_case(composed(a, scratch_a), composed(b, scratch_b));
}

}  // namespace

std::string IdInput::refusal(int64_t id) const {
  return fmt::format("id {} is out of range: table {} has {} rows", id, quote(rows_of->name),
                     rows_of->rows);
}

Inputs::Inputs(const Job& job) {
  for (const std::string& column : job.data.dense) numbers.push_back({{column, "data.dense"}});
  for (const TableConfig& table : job.embeddings.tables) {
    for (const std::string& column : features_of(table)) {
      if (const DerivedConfig* derived = job.derived_column(column)) {
        if (derived->type == Derivation::kCross) crosses.push_back(features.size());
        features.push_back(add_derived(job, *derived, table, *this));
        continue;
      }
      features.push_back({nullptr, bags.size()});
      bags.push_back({{column, "tables." + table.name + ".features"}, {}, table.separator});
      if (table.ids != Ids::kIndex) continue;
      bags.back().rows_of = &table;
      bags.back().checks_range = job.embeddings.runtime.bad_ids == BadIds::kError;
    }
  }
  if (!job.data.weight.empty()) {
    weight = numbers.size();
    numbers.push_back({{job.data.weight, "data.weight", true}, NumberInput::Kind::kWeight});
  }
  if (!job.data.group.empty()) {
    group = bags.size();
    bags.push_back(
        {{job.data.group, "data.group", true}, {}, separator_of_column(job, job.data.group, {})});
  }
}

void Inputs::keep_whole_samples() {
  labels.resize(count());
  for (NumberInput& input : numbers) input.values.resize(count());
  for (IdInput& input : bags) input.keep_first(count());
  keys.resize(count() * key_columns);
}

std::string Inputs::crowding_of(size_t sample) const {
  for (const size_t feature : crosses) {
    if (most_ids(*this, features[feature], sample) > kLargestBag)
      return fmt::format("the cross {} has more than {} ids",
                         quote(features[feature].derived->name), kLargestBag);
  }
  return "";
}

void Inputs::clear() {
  origins.clear();
  keep_whole_samples();
}

std::vector<size_t> places_of(const std::string& name, const std::vector<std::string>& names) {
  std::vector<size_t> exact;
  std::vector<size_t> near;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names_match(without_spaces(name), names[i])) (name == names[i] ? exact : near).push_back(i);
  }
  return exact.empty() ? near : exact;
}

Places find_places(const Job& job, const Wanted& wanted, const std::vector<std::string>& names,
                   const std::string& where, const std::string& advice) {
  const auto find = [&](const Input& input) {
    const std::vector<size_t> found = places_of(input.column, names);
    if (found.size() == 1) return found.front();
    if (found.empty() && input.goes_with_label && !wanted.label) return kNoColumn;
    throw InputError(fmt::format("{}: there is {} column {}, which {} names{}", where,
                                 found.empty() ? "no" : "more than one", quote(input.column),
                                 printable(input.key),
                                 !found.empty()   ? ""
                                 : advice.empty() ? suggestion(input.column, names)
                                                  : advice));
  };
  Places places{find({job.data.label, "data.label", true})};
  const auto find_input = [&](const Input& input) {
    const size_t place = find(input);
    if (place != places.label || input.goes_with_label) return place;
    throw InputError(fmt::format("{}: {} names the label's column", where, printable(input.key)));
  };
  const Inputs inputs(job);
  for (const NumberInput& input : inputs.numbers) places.numbers.push_back(find_input(input));
  for (const IdInput& input : inputs.bags) places.bags.push_back(find_input(input));
  for (const std::string& name : wanted.keys) places.keys.push_back(find({name, "--keep"}));
  return places;
}

}  // namespace tbe
