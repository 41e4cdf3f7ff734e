#include "data/init/extension.h"

#include <fmt/format.h>

#include "data/init/proposal.h"

namespace tbe {
namespace {

std::vector<std::string> column_names(const Survey& survey) {
  std::vector<std::string> names;
  for (const ColumnSurvey& column : survey.columns) names.push_back(column.name);
  return names;
}

// The columns of the files that a feature is made of.
std::vector<std::string> sources_of(const Job& job, const std::string& feature) {
  const DerivedConfig* derived = job.derived_column(feature);
  if (derived == nullptr) return {feature};
  if (derived->type != Derivation::kCross) return derived->columns;
  std::vector<std::string> all;
  for (const std::string& member : derived->columns)
    std::ranges::move(sources_of(job, member), std::back_inserter(all));
  return all;
}

// A column that the earlier data had too was left out on purpose, perhaps since it tells the label.
std::vector<std::string> known_columns(const Job& job, std::vector<std::string>& notes) {
  std::vector<std::string> names;
  try {
    names = column_names(Survey::of(job.data));
  } catch (const InputError&) {
    notes.emplace_back(
        "The earlier data cannot be read, so any column that the earlier job left out counts as "
        "new.");
  }
  const Inputs inputs(job);
  for (const Input& input : inputs.numbers) names.push_back(input.column);
  for (const Input& input : inputs.bags) names.push_back(input.column);
  return names;
}

void drop_missing(Job& job, const std::vector<std::string>& present,
                  std::vector<std::string>& notes) {
  const Job earlier = job;
  const auto is_missing = [&](const std::string& column) {
    return places_of(column, present).empty();
  };
  const auto lacks_a_source = [&](const std::string& feature) {
    return std::ranges::any_of(sources_of(earlier, feature), is_missing);
  };
  const auto drop = [&](std::vector<std::string>& names, const auto& is_gone) {
    std::erase_if(names, [&](const std::string& name) {
      if (is_gone(name)) notes.push_back(quote(name) + " is dropped, since the data lacks it.");
      return is_gone(name);
    });
  };
  drop(job.data.dense, is_missing);
  for (TableConfig& table : job.embeddings.tables) drop(table.features, lacks_a_source);
  std::erase_if(job.embeddings.tables,
                [](const TableConfig& table) { return table.features.empty(); });
  std::erase_if(job.scaling,
                [&](const ScalingConfig& scaling) { return is_missing(scaling.name); });
  std::erase_if(job.derived,
                [&](const DerivedConfig& derived) { return lacks_a_source(derived.name); });
}

void add_keys(LoadedJob& loaded, const std::string& entry,
              std::initializer_list<const char*> keys) {
  for (const char* key : keys) loaded.given.insert(entry + "." + key);
}

void add_derived_column(LoadedJob& loaded, const Job& proposed, const std::string& name) {
  const DerivedConfig* derived = proposed.derived_column(name);
  if (derived == nullptr || loaded.job.derived_column(name) != nullptr) return;
  for (const std::string& member : derived->columns) add_derived_column(loaded, proposed, member);
  loaded.job.derived.push_back(*derived);
  add_keys(loaded, "derived." + name, {"name", "type", "columns", "format", "boundaries"});
}

}  // namespace

std::vector<std::string> extend_job(LoadedJob& loaded, const Survey& survey) {
  Job& job = loaded.job;
  std::vector<std::string> notes;
  const std::vector<std::string> known = known_columns(job, notes);
  const auto is_new = [&](const std::string& column) { return places_of(column, known).empty(); };
  const int64_t dim = job.embeddings.tables.front().dim;
  drop_missing(job, column_names(survey), notes);
  if (job.embeddings.tables.empty())
    throw InputError("the data has none of the columns that the earlier job's tables read");
  job.data.train = survey.data.train;
  add_keys(loaded, "data", {"train", "dense"});
  if (std::ranges::none_of(column_names(survey), is_new)) return notes;

  const Proposal proposal = propose_inputs(survey);
  const Job& proposed = proposal.job;
  for (const ScalingConfig& scaling : proposed.scaling) {
    if (!is_new(scaling.name)) continue;
    job.data.dense.push_back(scaling.name);
    job.scaling.push_back(scaling);
    add_keys(loaded, "scaling." + scaling.name,
             {"name", "log", "center", "scale", "limit", "missing_flag"});
    notes.push_back(quote(scaling.name) + " is a new numeric column.");
  }
  for (TableConfig table : proposed.embeddings.tables) {
    if (!std::ranges::all_of(sources_of(proposed, table.name), is_new)) continue;
    add_derived_column(loaded, proposed, table.name);
    table.features = {table.name};
    table.dim = dim;
    while (std::ranges::count(job.embeddings.tables, table.name, &TableConfig::name) > 0)
      table.name += "'";
    add_keys(loaded, "tables." + table.name,
             {"name", "ids", "rows", "dim", "features", "separator", "bag_size", "pooling"});
    notes.push_back(quote(table.name) + " is a new table.");
    job.embeddings.tables.push_back(table);
  }
  for (const std::string& column : column_names(survey)) {
    for (const std::string& note : proposal.notes) {
      if (is_new(column) && note.starts_with(quote(column))) notes.push_back(note);
    }
  }
  return notes;
}

}  // namespace tbe
