#include "data/init/extension.h"

#include <fmt/format.h>

#include <utility>

#include "data/arrivals.h"
#include "data/init/proposal.h"

namespace tbe {
namespace {

std::vector<std::string> column_names(const Survey& survey) {
  std::vector<std::string> names(survey.columns.size());
  std::ranges::transform(survey.columns, names.begin(), &ColumnSurvey::name);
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

std::vector<std::string> read_columns(const Job& job) {
  const Inputs inputs(job);
  std::vector<std::string> names = {job.data.weight, job.data.group};
  for (const Input& input : inputs.numbers) names.push_back(input.column);
  for (const Input& input : inputs.bags) names.push_back(input.column);
  return names;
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
  std::ranges::move(read_columns(job), std::back_inserter(names));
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

Survey survey_latest_files(DataConfig data) {
  constexpr size_t kMostFiles = 16;
  constexpr int64_t kEnoughRows = 100'000;
  const std::vector<std::string> files = latest_files(data.train);
  if (files.empty()) return Survey::of(data);
  data.train = {files.front()};
  Survey survey = Survey::of(data);
  const std::vector<std::string> names = column_names(survey);
  int64_t rows = survey.rows;
  for (DataConfig one = data;
       data.train.size() < std::min(files.size(), kMostFiles) && rows < kEnoughRows;) {
    one.train = {files[data.train.size()]};
    try {
      const Survey older = Survey::of(one);
      if (column_names(older) != names) break;
      rows += older.rows;
    } catch (const InputError&) {
      break;  // the job will set that file aside
    }
    data.train.push_back(one.train.front());
  }
  std::ranges::reverse(data.train);
  return data.train.size() == 1 ? std::move(survey) : Survey::of(data);
}

std::vector<std::string> make_it_follow(LoadedJob& loaded) {
  Job& job = loaded.job;
  job.data.follow = true;
  loaded.given.insert("data.follow");
  for (const char* key : {"checkpoint.every_seconds", "checkpoint.every_steps", "train.max_steps"})
    loaded.given.erase(key);
  std::vector<std::string> notes;
  for (OptimizerConfig* optimizer : {&job.embeddings.optimizer, &job.dense_optimizer}) {
    if (std::exchange(optimizer->schedule, Schedule::kConstant) != Schedule::kConstant)
      notes = {"The learning rates are now constant, since the job has no end."};
  }
  return notes;
}

std::vector<std::string> extend_job(LoadedJob& loaded, const Survey& survey) {
  Job& job = loaded.job;
  std::vector<std::string> notes;
  const std::vector<std::string> known = known_columns(job, notes);
  const auto is_new = [&](const std::string& column) { return places_of(column, known).empty(); };
  const int64_t dim = job.embeddings.tables.front().dim;
  drop_missing(job, column_names(survey), notes);
  if (job.embeddings.tables.empty())
    throw InputError("the data has none of the columns that the earlier job's tables read");
  add_keys(loaded, "data", {"train", "dense"});
  const std::vector<std::string> read = read_columns(job);
  for (const std::string& column : column_names(survey)) {
    if (!is_new(column) && places_of(column, read).empty())
      notes.push_back(quote(column) + " stays left out, since the earlier data has it too.");
  }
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
