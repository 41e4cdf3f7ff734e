#include "launcher/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <filesystem>

#include "base/console.h"
#include "base/text.h"
#include "config/names.h"
#include "config/write.h"
#include "data/files.h"
#include "launcher/roles.h"

namespace tbe {
namespace {

constexpr int kMostTableRows = 1 << 24;
constexpr double kHoldout = 0.2;
constexpr int64_t kFewestForHoldout = 5;

// Estimates the distinct ids of all the data. They grow with a power of the rows, whose exponent
// comes from the two halves of the surveyed rows.
double all_distinct_ids(const ColumnSurvey& column, const Survey& survey) {
  const auto seen = static_cast<double>(std::max<int64_t>(1, column.distinct_ids));
  const double power =
      std::log2(seen / static_cast<double>(std::max<int64_t>(1, column.early_distinct_ids)));
  return seen * std::pow(std::max(1.0, survey.all_rows / static_cast<double>(survey.rows)),
                         std::min(1.0, power));
}

// Every id gets a row of its own. Only a column with very many gets a limit.
std::string table_of(const ColumnSurvey& column, const std::string& reason, const Survey& survey) {
  const double distinct = all_distinct_ids(column, survey);
  std::string text = fmt::format(
      "\n# {}about {:.0f} distinct ids\n[[tables]]\nname = {}\nids = \"key\"\ndim = 16\n",
      reason.empty() ? "" : reason + "; ", distinct, toml_string(column.name));
  if (2 * distinct > kMostTableRows)
    text += fmt::format("rows = {}    # beyond this, the least recently used ids lose their rows\n",
                        kMostTableRows);
  if (column.separator != "|")
    text += fmt::format("separator = {}    # between the ids of a cell\n",
                        toml_string(column.separator));
  if (column.ids > column.cells) {
    text += fmt::format("bag_size = {:.1f}    # the mean number of ids in a cell\n",
                        static_cast<double>(column.ids) / static_cast<double>(survey.rows));
  }
  return text;
}

std::string data_section(const Survey& survey) {
  const DataConfig& data = survey.data;
  std::string text = fmt::format("[data]\ntrain = {}\nlabel = {}\n", toml_list(data.train),
                                 toml_string(data.label));
  if (data.format == DataFormat::kCriteo)
    text += "format = \"criteo\"    # the files have no header\n";
  if (data.decimal != Decimal::kAuto)
    text += fmt::format("decimal = \"{}\"\n", name_of(data.decimal));
  if (data.rules.id_text == IdText::kLiteral) text += "id_text = \"literal\"\n";
  if (!data.quotes) text += "quotes = false\n";
  if (data.encoding != DataConfig().encoding)
    text += fmt::format("encoding = {}\n", toml_string(data.encoding));
  if (survey.skipped.rows > 0)
    text += fmt::format("# {}\nbad_rows = \"skip\"\n", survey.skipped.report("the sample"));
  if (survey.rows >= kFewestForHoldout)
    text += fmt::format("holdout = {}    # evaluate on the last fifth\n", kHoldout);
  return text + fmt::format("dense = {}    # numbers, fed as sign(x) log(1 + |x|)\n",
                            toml_list(data.dense));
}

// A small file still gets a hundred steps or so.
std::string training_sections(double all_rows) {
  const double rows = (1 - kHoldout) * all_rows;
  const uint64_t batch = std::bit_floor(static_cast<uint64_t>(
      std::clamp(rows / 100, 32.0, 256.0) * std::clamp(std::sqrt(rows / 1e6), 1.0, 16.0)));
  return fmt::format(R"(
[optimizer]    # of the tables
type = "rowwise_adagrad"
learning_rate = 0.05

[model]    # hidden layers above the tables' dot products
top = [64]

[dense_optimizer]
type = "adam"
learning_rate = 0.003

[train]
batch_size = {}
epochs = {}    # more let the tables learn the rare ids by heart
)",
                     batch, rows < 2000 ? 3 : 1);
}

// The current folder will soon hold logs and scores too, so the job names its files one by one.
std::vector<std::string> stable_paths(const std::vector<std::string>& given) {
  namespace fs = std::filesystem;
  std::vector<std::string> paths;
  for (const std::string& path : given) {
    if (std::error_code ignored; !fs::equivalent(path, ".", ignored)) {
      paths.push_back(fs::absolute(path));
      continue;
    }
    for (const std::string& file : list_files({fs::current_path()})) {
      if (!fs::is_empty(file))
        paths.push_back(file);  // such as the one that the shell made for the job
    }
  }
  if (paths.empty()) throw InputError("this folder holds no data files");
  if (!std::ranges::all_of(paths, is_utf8))
    throw InputError("a job file cannot name a path that is not UTF-8");
  return paths;
}

// Reads some data with the job. Throws if the job would fail at its start, or lose more than a few
// of its rows.
void try_job(const Job& job, Survey& found) {
  int64_t rows = 0;
  found.skipped = try_reading(job, rows);
  if (found.skipped.lines > 1 + rows / 10) throw InputError(found.skipped.first);
  const double trained = found.rows >= kFewestForHoldout ? 1 - kHoldout : 1;
  if (static_cast<double>(found.alike_rows) + 0.5 >= trained * found.all_rows) {
    throw InputError(
        "all rows that the job would train on have the same label. If the rows are sorted by it, "
        "shuffle them");
  }
}

}  // namespace

std::string propose_job(DataConfig data) {
  data.train = stable_paths(data.train);
  Survey found = survey(data);
  Config embeddings;
  std::string tables;
  std::string left_out;
  std::string notes;
  for (const ColumnSurvey& column : found.columns) {
    const Role role = role_of(column, found);
    if (role.kind == Role::Kind::kNumber) found.data.dense.push_back(column.name);
    if (role.kind == Role::Kind::kNumber && !role.reason.empty())
      notes += fmt::format("# {} holds {}.\n", quote(column.name), role.reason);
    if (role.kind == Role::Kind::kCategory) {
      tables += table_of(column, role.reason, found);
      embeddings.tables.push_back(
          {.name = column.name, .ids = Ids::kKey, .separator = column.separator});
    }
    if (role.kind == Role::Kind::kNone)
      left_out += fmt::format("# {} is left out: {}.\n", quote(column.name), role.reason);
  }
  if (tables.empty()) {
    std::string reasons = left_out;
    std::erase(reasons, '#');
    std::erase(reasons, '\n');
    throw InputError("no column holds ids or categories, and a job needs a table for one." +
                     reasons);
  }
  try_job({.embeddings = embeddings, .data = found.data}, found);

  if (found.skipped.rows > 0) warn({found.skipped.report("the sample")});
  if (found.is_sorted) warn({"the rows seem to be sorted by their label: shuffle them"});
  return fmt::format(
      "# Written by tbe init from {} of about {:.0f} rows, {:.1f}% of them positive.\n{}\n{}{}{}",
      found.rows, found.all_rows,
      100 * static_cast<double>(found.positives) / static_cast<double>(found.rows),
      left_out + notes, data_section(found), tables, training_sections(found.all_rows));
}

}  // namespace tbe
