#include "job/run_folder.h"

#include <fmt/format.h>

#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/output.h"
#include "base/text.h"
#include "config/run_format.h"
#include "data/files.h"
#include "job/file_list.h"
#include "job/ledger.h"
#include "runtime/checkpoint/directory.h"
#include "sharding/describe.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kSummaryVersion = 1;
constexpr const char* kJobName = "job.toml";
constexpr const char* kNextJobName = "next-job.toml";
constexpr const char* kSummaryName = "summary.json";
constexpr const char* kHealthyJobName = "healthy-job.toml";
constexpr const char* kHealthySummaryName = "healthy-summary.json";
constexpr const char* kHistoryName = "history.jsonl";
constexpr const char* kFileListName = "data.json";

struct RunFile {
  const char* name;
  /// If this is set, a launch that fails before there is a run may leave the file, which then
  /// begins with this text.
  const char* start = nullptr;
};

constexpr auto kRunFiles = std::to_array<RunFile>({
    {kJobName},
    {kNextJobName},
    {kSummaryName},
    {kHealthyJobName},
    {kHealthySummaryName},
    {kHistoryName},
    {kFileListName},
    {kLedgerName},
    {"plan.json"},
    {"changes.json"},
    {"ranks.json"},
    {"lock", "\n"},
    {"control.json", R"({"addresses":[)"},
    {"events.jsonl", R"({"kind":")"},
    {"targets.json", R"([{"labels":{"__metrics_path__":"/metrics/)"},
});

bool is_left_by_a_start(const fs::path& folder, const RunFile& file) {
  const std::string start = start_of(folder / file.name, 64);
  return file.start != nullptr && fs::is_regular_file(fs::symlink_status(folder / file.name)) &&
         (start.empty() || start == "[]\n" || start.starts_with(file.start));
}

[[noreturn]] void refuse_folder(const fs::path& file) {
  throw InputError(fmt::format("the run would overwrite {}: give --out a folder of its own",
                               printable(file.string())));
}

}  // namespace

void RunFolder::check(const fs::path& folder) {
  const RunFolder run(folder);
  const auto is_there = [&](const char* name) {
    std::error_code ignored;
    return fs::exists(fs::symlink_status(folder / name, ignored));
  };
  if (run.holds_a_run()) return;
  if (is_there(kJobName)) refuse_folder(folder / kJobName);
  const std::vector latest = CheckpointDirectory(run.checkpoints()).checkpoints(1);
  const std::optional manifest = latest.empty() ? std::nullopt : manifest_if_readable(latest[0]);
  if (manifest && manifest->trainer != "null") return;
  for (const RunFile& file : kRunFiles) {
    if (is_there(file.name) && !is_left_by_a_start(folder, file)) refuse_folder(folder / file.name);
  }
  // The launcher has written one of these by the time that it writes a log.
  if (is_there("events.jsonl") || is_there("control.json")) return;
  for (const std::string& name : names_in(folder / "logs")) {
    if (name == "mpirun.log" || (name.starts_with("rank-") && name.ends_with(".log")))
      refuse_folder(folder / "logs" / name);
  }
}

bool RunFolder::holds_a_run() const { return holds_resolved_job(folder_); }

std::optional<Finished> RunFolder::finished() const {
  const Json summary = Json::parse(read_text(folder_ / kSummaryName).value_or(""), nullptr, false);
  if (!summary.contains("steps") || !summary["steps"].is_number_integer()) return std::nullopt;
  Finished result{summary["steps"]};
  if (summary.contains("eval_data") && summary["eval_data"].is_string())
    result.eval_data = summary["eval_data"].get<std::string>();
  return result;
}

fs::path RunFolder::latest_job() const {
  return folder_ / (fs::exists(folder_ / kNextJobName) ? kNextJobName : kJobName);
}

bool RunFolder::owns_job(const fs::path& file) const {
  std::error_code ignored;
  return fs::equivalent(file, folder_ / kJobName, ignored) ||
         fs::equivalent(file, folder_ / kNextJobName, ignored);
}

std::vector<fs::path> RunFolder::protected_paths() const {
  std::vector<fs::path> paths = {checkpoints(), folder_ / "logs"};
  for (const RunFile& file : kRunFiles) paths.push_back(folder_ / file.name);
  const std::string list = read_file_list();
  for (std::string& path : recorded_paths(list)) paths.emplace_back(std::move(path));
  if (!list.empty()) return paths;
  try {
    const DataConfig data = load_job(folder_ / kJobName, {}).job.data;
    for (const std::vector<std::string>& given : {data.train, data.eval})
      std::ranges::move(list_files(given), std::back_inserter(paths));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): data that is gone needs no protection
  }
  return paths;
}

std::string RunFolder::read_plan() const { return read_text(folder_ / "plan.json").value_or(""); }
std::string RunFolder::read_journal() const {
  return read_text(folder_ / "changes.json").value_or("");
}
std::string RunFolder::read_file_list() const {
  return read_text(folder_ / kFileListName).value_or("");
}
void RunFolder::write_journal(const std::string& text) const {
  replace_text(folder_ / "changes.json", text);
}
void RunFolder::write_file_list(const std::string& text) const {
  replace_text(folder_ / kFileListName, text);
}

int64_t RunFolder::begin(const Job& job, const Plan& plan, int64_t step, bool resumes) {
  remove_stale_temporaries(folder_);
  if (!resumes || finished().value_or(Finished{step}).steps != step)
    fs::remove(folder_ / kSummaryName);
  const bool waits = resumes && holds_a_run();
  replace_text(folder_ / (waits ? kNextJobName : kJobName), resolved_job_text(job));
  if (!waits) {
    for (const char* name : {kNextJobName, kHealthyJobName, kHealthySummaryName})
      fs::remove(folder_ / name);
  }
  if (step == 0) fs::remove(folder_ / "ranks.json");
  replace_text(folder_ / "plan.json", plan_json(job.embeddings, plan));
  return cut_history(step);
}

void RunFolder::copy(const char* from, const char* to) const {
  if (const std::optional text = read_text(folder_ / from)) replace_text(folder_ / to, *text);
}

void RunFolder::adopt_job(bool is_suspect) {
  if (!is_suspect) {
    for (const char* name : {kHealthyJobName, kHealthySummaryName}) fs::remove(folder_ / name);
  }
  if (is_adopted_) return;
  const bool waits = fs::exists(folder_ / kNextJobName);
  if (is_suspect && waits && !fs::exists(folder_ / kHealthyJobName)) {
    copy(kSummaryName, kHealthySummaryName);
    copy(kJobName, kHealthyJobName);
  }
  fs::remove(folder_ / kSummaryName);
  if (waits) move(folder_ / kNextJobName, folder_ / kJobName);
  is_adopted_ = true;
}

void RunFolder::fall_back(int64_t step) const {
  if (fs::exists(folder_ / kHealthyJobName)) {
    if (!fs::exists(folder_ / kNextJobName)) copy(kJobName, kNextJobName);
    copy(kHealthySummaryName, kSummaryName);
    move(folder_ / kHealthyJobName, folder_ / kJobName);
    fs::remove(folder_ / kHealthySummaryName);
  }
  if (finished().value_or(Finished{step}).steps != step) fs::remove(folder_ / kSummaryName);
}

// Deletes the lines after `step`. A line that a crash has cut short is deleted too, unless lines
// that stay come after it.
int64_t RunFolder::cut_history(int64_t step) const {
  const fs::path history = folder_ / kHistoryName;
  File::open_log(history);
  std::ifstream lines(history);
  uintmax_t read = 0;
  uintmax_t kept = 0;
  int64_t last = 0;
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    read += line.size() + 1;
    const Json json = Json::parse(line, nullptr, false);
    if (!json.contains("step") || !json["step"].is_number_integer()) continue;
    if (json["step"] > step) break;
    kept = read;
    last = json["step"];
  }
  fs::resize_file(history, kept);
  return last;
}

void RunFolder::log(const Status& status) {
  Json line = {{"step", status.step},
               {"epoch", status.epoch},
               {"samples", status.samples},
               {"loss", status.loss},
               {"learning_rate", status.learning_rate},
               {"seconds", status.seconds},
               {"samples_per_second", status.samples_per_second()}};
  if (status.evaluation) line["eval"] = status.evaluation->json();
  // A run that has no end must not fill its disk.
  constexpr int64_t kMostBytes = 8 << 20;
  if (status.file) shorten_log(folder_ / kHistoryName, kMostBytes, true);
  // Ending the job for a full disk would lose more than a line.
  try {
    append_line(folder_ / kHistoryName, line.dump());
  } catch (const SystemError& error) {
    if (std::exchange(lost_a_line_, true)) return;
    warn({fmt::format("the history lacks step {}, and maybe later ones: {}", status.step,
                      error.what())});
  }
}

// Only the page reads this file, so the job does not sync it, and ignores a failure.
void RunFolder::write_totals(const std::string& text) const {
  try {
    replace_text(folder_ / "ranks.json", text, {.syncs = false});
  } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch)
  }
}

void RunFolder::finish(const Status& status, const Context& context, const Totals& totals) const {
  const std::optional<Evaluation> evaluation =
      status.best ? status.best->evaluation : status.evaluation;
  const Json summary = {{"version", kSummaryVersion},
                        {"steps", status.step},
                        {"samples", status.samples},
                        {"bad_ids", status.bad_ids},
                        {"bad_rows", totals.bad_rows},
                        {"skipped_updates", status.skipped_updates},
                        {"world_size", context.ranks()},
                        {"backend", context.device().name()},
                        {"simd", context.device().simd()},
                        {"threads", context.device().threads()},
                        {"graph_replays", totals.graph_replays},
                        {"loss", status.loss},
                        {"seconds", status.seconds},
                        {"samples_per_second", status.samples_per_second()},
                        {"eval", evaluation ? evaluation->json() : Json()},
                        {"best_step", status.best ? Json(status.best->step) : Json()},
                        {"stopped_early", totals.stopped_early},
                        {"learned_holdout", status.holdout_step.has_value()},
                        {"eval_data", totals.eval_data}};
  replace_text(folder_ / kSummaryName, summary.dump(2) + "\n");
}

fs::path run_of(const fs::path& path) {
  std::error_code ignored;
  const fs::path parent = (fs::weakly_canonical(path, ignored) / "").parent_path().parent_path();
  for (const fs::path& run : {path, parent, parent.parent_path()}) {
    const bool is_inside =
        run == parent
            ? fs::equivalent(path, RunFolder(run).checkpoints(), ignored)
            : run == path || fs::equivalent(parent, RunFolder(run).checkpoints(), ignored);
    if (is_inside && RunFolder(run).holds_a_run()) return run;
  }
  return {};
}

}  // namespace tbe
