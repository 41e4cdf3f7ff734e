#include "worker/run_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "config/write.h"
#include "sharding/describe.h"
#include "tbe/error.h"

namespace tbe {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr std::string_view kJobHeading = "# Resolved by tbe-worker";

Json to_json(const std::optional<Evaluation>& result) {
  if (!result) return nullptr;
  return {{"auc", result->auc ? Json(*result->auc) : Json()},
          {"logloss", result->logloss},
          {"samples", result->samples}};
}

void check_written(const std::ostream& stream, const std::filesystem::path& file) {
  if (stream) return;
  throw SystemError(fmt::format("cannot write {}: {}", printable(file.string()),
                                std::generic_category().message(errno)));
}

}  // namespace

RunFolder::RunFolder(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (!error && access(folder_.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error) {
    throw InputError(
        fmt::format("cannot use {} for --out: {}", quote(folder_.string()), error.message()));
  }
  if (std::filesystem::exists(folder_ / "job.toml") && !holds_a_run()) {
    throw InputError(fmt::format("the run would overwrite {}: give --out a folder of its own",
                                 printable((folder_ / "job.toml").string())));
  }
}

bool RunFolder::holds_a_run() const {
  std::string line;
  std::ifstream job(folder_ / "job.toml");
  return std::getline(job, line) && line.starts_with(kJobHeading);
}

void RunFolder::begin(const Job& job, const Plan& plan) {
  std::filesystem::remove(folder_ / "summary.json");
  write("job.toml", fmt::format("{}, format {}.\n{}", kJobHeading, kFormatVersion, to_toml(job)));
  write("plan.json", plan_json(job.embeddings, plan));
  history_.open(folder_ / "history.jsonl");
  check_written(history_, folder_ / "history.jsonl");
}

void RunFolder::log(const Status& status) {
  Json line = {{"step", status.step},
               {"epoch", status.epoch},
               {"samples", status.samples},
               {"loss", status.loss},
               {"learning_rate", status.learning_rate},
               {"seconds", status.seconds},
               {"samples_per_second", status.samples_per_second()}};
  if (status.evaluation) line["eval"] = to_json(status.evaluation);
  check_written(history_ << line << '\n' << std::flush, folder_ / "history.jsonl");
}

void RunFolder::finish(const Status& status, const Context& context) {
  const Json summary = {{"version", kFormatVersion},
                        {"steps", status.step},
                        {"samples", status.samples},
                        {"bad_ids", status.bad_ids},
                        {"skipped_updates", status.skipped_updates},
                        {"world_size", context.ranks()},
                        {"backend", context.backend().name()},
                        {"simd", context.backend().simd()},
                        {"threads", context.backend().threads()},
                        {"graph_replays", context.backend().replays()},
                        {"loss", status.loss},
                        {"seconds", status.seconds},
                        {"samples_per_second", status.samples_per_second()},
                        {"eval", to_json(status.evaluation)}};
  write("summary.json", summary.dump(2) + "\n");
}

// Under another name first, so that no one reads half a file.
void RunFolder::write(const char* name, const std::string& text) const {
  const std::filesystem::path draft = folder_ / fmt::format(".{}.draft", name);
  std::ofstream stream(draft);
  stream << text;
  stream.close();
  check_written(stream, folder_ / name);
  std::filesystem::rename(draft, folder_ / name);
}

}  // namespace tbe
