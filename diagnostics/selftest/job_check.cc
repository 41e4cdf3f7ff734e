#include "diagnostics/selftest/job_check.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/output.h"
#include "config/names.h"
#include "diagnostics/selftest/draws.h"
#include "diagnostics/selftest/forked_ranks.h"
#include "runtime/comm/nccl_communicator.h"
#include "worker/train.h"

namespace tbe {
namespace {

// With plain SGD, a difference in rounding stays as small as it began.
constexpr const char* kTrialJob = R"(
data = { train = ["clicks.csv"], holdout = 0.2, label = "label", dense = ["price"] }
tables = [
  { name = "user", rows = 997, dim = 8, init_range = 0.3, sharding = "row" },
  { name = "item", rows = 97, dim = 8, init_range = 0.3, sharding = "table" },
  { name = "tags", rows = 53, dim = 8, init_range = 0.3, sharding = "table" },
]
model = { bottom = [8], top = [16] }
optimizer = { type = "sgd", learning_rate = 3 }
dense_optimizer = { type = "sgd", learning_rate = 0.2 }
train = { batch_size = 50 }
checkpoint = { every_steps = 7 }
)";

std::string draw_clicks() {
  Dice dice(1);
  std::string text = "label,price,user,item,tags\n";
  for (int i = 0; i < 1000; ++i) {
    const int64_t item = dice.below(12);
    const int64_t user = dice.below(200);
    const int64_t tag = dice.below(9);
    const int64_t price = dice.below(4);
    text += fmt::format("{},{},u{},i{},t{}|t{}\n", dice.below(15) < item + price ? 1 : 0, price,
                        user, item, tag, item);
  }
  return text;
}

}  // namespace

TrialJob::TrialJob() : folder_(std::filesystem::temp_directory_path()) {
  write_new_file(folder_.path() / "job.toml", kTrialJob);
  write_new_file(folder_.path() / "clicks.csv", draw_clicks());
}

JobResult TrialJob::train(int ranks, const RuntimeConfig& runtime,
                          std::vector<std::string> settings) {
  settings.insert(settings.end(), {fmt::format("runtime.backend={}", name_of(runtime.backend)),
                                   fmt::format("runtime.simd={}", name_of(runtime.simd)),
                                   fmt::format("runtime.threads={}", runtime.threads)});
  const LoadedJob job = load_job(folder_.path() / "job.toml", settings);
  const std::filesystem::path out = folder_.path() / std::to_string(++runs_);
  const auto run_worker = [&](const std::shared_ptr<Communicator>& communicator) {
    if (std::freopen("/dev/null", "w", stdout) == nullptr) return "cannot open /dev/null";
    is_only_user_of_nccl = true;
    const int rank = communicator->rank();
    Supervision supervision(
        {.run = out,
         .place = {.rank = rank, .ranks = ranks, .local_rank = rank, .local_ranks = ranks},
         .timeout_seconds = runtime.timeout_seconds});
    tbe::train(job, {.out = out, .init_from = {}}, supervision, communicator);
    supervision.leave(nullptr);
    return "";
  };
  const std::string problem = on_forked_ranks({ranks, 2 * runtime.timeout_seconds}, run_worker);
  if (!problem.empty()) return {problem};
  const std::optional<std::string> summary = read_text(out / "summary.json");
  if (!summary) return {"the job wrote no summary"};
  return {.loss = nlohmann::json::parse(*summary).at("eval").at("logloss")};
}

std::string compare_jobs(const JobResult& actual, const JobResult& expected, double tolerance) {
  if (!actual.problem.empty()) return actual.problem;
  if (!expected.problem.empty())
    return "the job to compare it with has failed: " + expected.problem;
  if (std::abs(actual.loss - expected.loss) <= tolerance) return "";
  return fmt::format("the loss is {}, not {}", actual.loss, expected.loss);
}

}  // namespace tbe
