// `tbe init`: chooses how to train on the proposed inputs, and writes it all down as a job file.

#include "launcher/commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <filesystem>
#include <ranges>

#include "base/console.h"
#include "base/text.h"
#include "config/names.h"
#include "config/run_format.h"
#include "config/write.h"
#include "data/files.h"
#include "data/init/extension.h"
#include "data/init/numbers.h"
#include "data/init/proposal.h"
#include "data/packed.h"

namespace tbe {
namespace {

std::string scaling_list(const Job& job) {
  if (job.scaling.empty()) return "";
  std::string text =
      "\n# The model gets (x - center) / scale for each number. With log, x is sign(x) log(1 + "
      "|x|) first.\nscaling = [\n";
  for (const ScalingConfig& each : job.scaling) {
    text += fmt::format("  {{name = {}, log = {}, center = {}, scale = {}, limit = {}{}}},\n",
                        toml_string(each.name), each.log, each.center, each.scale, each.limit,
                        each.missing_flag ? ", missing_flag = true" : "");
  }
  return text + "]\n";
}

std::string derived_list(const Job& job) {
  if (job.derived.empty()) return "";
  std::string text =
      "\n# Columns of ids that are computed from others. Each has a table below.\nderived = [\n";
  for (const DerivedConfig& each : job.derived) {
    text += fmt::format(R"(  {{name = {}, type = "{}", columns = {})", toml_string(each.name),
                        name_of(each.type), toml_list(each.columns));
    if (!each.format.empty()) text += ", format = " + toml_string(each.format);
    if (!each.boundaries.empty())
      text += fmt::format(", boundaries = [{}]", fmt::join(each.boundaries, ", "));
    text += "},\n";
  }
  return text + "]\n";
}

std::string table_section(const TableConfig& table, const std::string& comment) {
  std::string text =
      fmt::format("\n{}[[tables]]\nname = {}\nids = \"key\"\ndim = {}\n",
                  comment.empty() ? "" : "# " + comment + "\n", toml_string(table.name), table.dim);
  if (table.rows > 0)
    text += fmt::format("rows = {}    # beyond this, the least recently used ids lose their rows\n",
                        table.rows);
  if (table.separator != "|")
    text += fmt::format("separator = {}    # between the ids of a cell\n",
                        toml_string(table.separator));
  if (table.bag_size != 1)
    text += fmt::format("bag_size = {}    # the mean number of ids in a cell\n", table.bag_size);
  if (table.pooling != Pooling::kSum)
    text += fmt::format("pooling = \"{}\"\n", name_of(table.pooling));
  return text;
}

std::string holdout_lines(const RowOrder& order, const DataConfig& data) {
  using enum RowOrder::Kind;
  if (data.holdout == 0) return "";
  const std::string why = order.kind == kUnknown ? "the rows show no order"
                          : order.kind == kByLabel
                              ? "the rows are sorted by their label"
                              : "the rows are sorted by " + quote(order.column);
  return fmt::format(
      "holdout = {}    # the share of the rows to evaluate on\nholdout_from = \"{}\"    # {}\n",
      data.holdout, name_of(data.holdout_from), why);
}

std::string data_section(const Survey& survey, const Proposal& proposal) {
  const DataConfig& data = proposal.job.data;
  std::string text = fmt::format("\n[data]\ntrain = {}\nlabel = {}\n", toml_list(data.train),
                                 toml_string(data.label));
  if (data.follow)
    text += "follow = true    # it learns each file as it arrives, until it is stopped\n";
  if (data.label_threshold) text += fmt::format("label_threshold = {}\n", *data.label_threshold);
  if (!data.weight.empty()) text += fmt::format("weight = {}\n", toml_string(data.weight));
  if (!data.group.empty()) text += fmt::format("group = {}\n", toml_string(data.group));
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
  return text + holdout_lines(proposal.order, data) +
         fmt::format("dense = {}\n", toml_list(data.dense));
}

// Rows that are sorted by label must be shuffled as a whole, which is worth more memory.
int64_t shuffle_window_for(const Survey& survey, const Proposal& proposal) {
  const bool is_sorted = proposal.order.kind == RowOrder::Kind::kByLabel;
  const double most = (is_sorted ? 0x1p31 : 0x1p28) / PackedShape(proposal.job, 0).usual_bytes;
  if (is_sorted && survey.all_rows > most) {
    warn(
        {"the rows are sorted by their label, and are too many to shuffle in memory: run tbe "
         "convert, and train on its sample shards with --set train.shuffle_window=0"});
  }
  return static_cast<int64_t>(std::min(std::bit_ceil(static_cast<uint64_t>(1.25 * survey.all_rows)),
                                       static_cast<uint64_t>(most)));
}

struct Weights {
  double mean = 1;
  /// Their share of all weight.
  double of_positives = 0;

  Weights(const Survey& survey, const std::vector<size_t>& rows) {
    const auto column = std::ranges::find_if(
        survey.columns, [&](const auto& each) { return survey.holds_weights(each); });
    // One sample of each label keeps the share away from 0 and 1.
    std::array sums = {0.0, 0.0};
    for (const size_t row : rows)
      sums[survey.labels[row] == 1 ? 1 : 0] +=
          column == survey.columns.end() ? 1 : std::fmax(0, column->values[row]);
    if (sums[0] + sums[1] > 0) mean = (sums[0] + sums[1]) / static_cast<double>(rows.size());
    of_positives = std::min(0.999, (sums[1] + mean) / (sums[0] + sums[1] + 2 * mean));
  }
};

// The settings follow the size of the data. bench/quality.py judges them.
std::string training_sections(const Survey& survey, const Proposal& proposal) {
  constexpr double kTableRate = 0.1;
  constexpr double kMostDecayInAnEpoch = 0.4;
  const double rows = (1 - proposal.job.data.holdout) * survey.all_rows;
  const auto batch = static_cast<double>(std::bit_floor(static_cast<uint64_t>(
      std::clamp(rows / 100, 32.0, 256.0) * std::clamp(std::sqrt(rows / 2.5e5), 1.0, 16.0))));
  const std::vector<size_t> training_rows = survey.training_rows(proposal.job.data);
  const Weights weights(survey, training_rows);
  const bool is_large = survey.with_rarer_label(training_rows) > 200'000;
  const double decay = std::min(0.005, kMostDecayInAnEpoch / (kTableRate * rows / batch));
  using fmt::arg;
  std::string text = fmt::format(
      R"(
[optimizer]    # of the tables
type = "rowwise_adagrad"
learning_rate = {rate}
eps = {eps}    # it keeps the first step of a rare id small
weight_decay = {decay}
weight_decay_mode = "decouple_global"    # also rows that are not looked up fade

[model]
top = {top}    # the hidden layers before the score, which pay only with much data
base_rate = {base_rate:.3g}    # it starts from this share of positives

[dense_optimizer]
type = "adam"
learning_rate = {dense_rate}
weight_decay = {l2}
weight_decay_mode = "l2"

[train]
batch_size = {batch}
shuffle = true
shuffle_window = {window}    # the samples that are shuffled together, in memory
)",
      arg("rate", kTableRate), arg("eps", with_digits(0.04 * weights.mean / batch, 1)),
      arg("decay", with_digits(decay, 1)), arg("top", is_large ? "[64]" : "[]"),
      arg("base_rate", weights.of_positives), arg("dense_rate", is_large ? 0.001 : 0.002),
      arg("l2", with_digits(5 * weights.mean / std::max(rows, 1e3), 1)), arg("batch", batch),
      arg("window", shuffle_window_for(survey, proposal)));
  if (!survey.data.follow) text += "epochs = 20\n";
  if (proposal.job.data.holdout == 0) return text;
  return text + fmt::format(R"(patience = {}    # it stops after so many epochs without a new best
learn_holdout = true    # the best model then learns the held-out rows too
)",
                            rows > 1e7 ? 1 : 2);
}

// The current folder will soon hold logs and scores too, so the job names its files one by one.
std::vector<std::string> stable_paths(const std::vector<std::string>& given, bool follows) {
  namespace fs = std::filesystem;
  std::vector<std::string> paths;
  for (const std::string& path : given) {
    if (std::error_code ignored; follows || !fs::equivalent(path, ".", ignored)) {
      paths.push_back(fs::absolute(path));
      continue;
    }
    for (const std::string& file : list_files({fs::current_path()})) {
      if (!fs::is_empty(file))
        paths.push_back(file);  // such as the one that the shell made for the job
    }
  }
  if (follows &&
      std::ranges::all_of(paths, [](const std::string& path) { return fs::is_regular_file(path); }))
    warn(
        {"the job will follow only these very files: name their folder, or put a pattern in "
         "quotes"});
  if (paths.empty()) throw InputError("this folder holds no data files");
  if (!std::ranges::all_of(paths, is_utf8))
    throw InputError("a job file cannot name a path that is not UTF-8");
  return paths;
}

// Reads some data with the job. Throws if the job would fail at its start, or lose more than a few
// of its rows.
void try_job(const Job& job, Survey& survey) {
  int64_t rows = 0;
  survey.skipped = try_reading(job, rows);
  if (survey.skipped.lines > 1 + rows / 10) throw InputError(survey.skipped.first);
  if (survey.skipped.rows > 0) warn({survey.skipped.report("the sample")});
  if (survey.positives > 0 && survey.positives < survey.rows) return;
  const std::string alike = fmt::format("all {} rows that were read have the label {}", survey.rows,
                                        survey.positives > 0 ? 1 : 0);
  if (survey.all_rows < static_cast<double>(survey.rows + survey.skipped.rows) + 1)
    throw InputError(alike + (survey.data.label_threshold ? " by that --label-threshold" : "") +
                     ", so there is nothing to learn");
  warn({alike + ", so the job takes the data to be sorted by it"});
}

}  // namespace

std::string propose_job(DataConfig data) {
  data.train = stable_paths(data.train, data.follow);
  Survey survey = Survey::of(data);
  const Proposal proposal = propose_inputs(survey);
  try_job(proposal.job, survey);
  warn(proposal.warnings);

  std::string text =
      fmt::format("# Written by tbe init from {} of about {:.0f} rows, {:.1f}% of them positive.\n",
                  survey.rows, survey.all_rows,
                  100 * static_cast<double>(survey.positives) / static_cast<double>(survey.rows));
  for (const std::string& note : proposal.notes) text += "# " + note + "\n";
  text += scaling_list(proposal.job) + derived_list(proposal.job) + data_section(survey, proposal);
  for (const TableConfig& table : proposal.job.embeddings.tables)
    text += table_section(table, proposal.comments.at(table.name));
  return text + training_sections(survey, proposal);
}

std::string propose_extension(const std::filesystem::path& earlier,
                              const std::vector<std::string>& paths, bool follows) {
  const bool is_run = holds_resolved_job(earlier);
  LoadedJob loaded = load_job(is_run ? earlier / "job.toml" : earlier, {});
  // A run's job has its own last step as the end of its schedules.
  if (is_run && !loaded.job.data.follow) {
    for (const char* key : {"optimizer.total_steps", "dense_optimizer.total_steps"})
      loaded.given.erase(key);
  }
  std::vector<std::string> notes;
  if (follows && !loaded.job.data.follow) notes = make_it_follow(loaded);
  DataConfig data = loaded.job.data;
  data.train = stable_paths(paths, data.follow);
  data.dense.clear();
  Survey survey = data.follow ? survey_latest_files(data) : Survey::of(data);
  std::ranges::move(extend_job(loaded, survey), std::back_inserter(notes));
  loaded.job.data.train = data.train;
  std::string text = to_toml(loaded.job, &loaded.given);
  Job tried = parse_job(text, {}).job;
  tried.data.train = survey.data.train;
  try_job(tried, survey);
  warn(notes);
  for (const std::string& note : std::views::reverse(notes)) text.insert(0, "# " + note + "\n");
  return fmt::format("# Written by tbe init from {}, whose model --init-from can take over.\n{}",
                     quote(earlier.string()), text);
}

}  // namespace tbe
