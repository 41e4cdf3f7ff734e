#include "diagnostics/selftest/selftest.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>

#include "base/console.h"
#include "base/text.h"
#include "config/names.h"
#include "diagnostics/bench/bench.h"
#include "diagnostics/selftest/checks.h"
#include "diagnostics/selftest/scenario.h"
#include "runtime/comm/nccl_communicator.h"
#include "tbe/error.h"

namespace tbe {
namespace {

using Comm = std::shared_ptr<Communicator>;

class Selftest {
 public:
  Selftest(const SelftestOptions& options, const Comm& communicator)
      : options_(options), world_(communicator), context_(options.runtime, communicator) {}

  void run() {
    const RuntimeConfig& runtime = options_.runtime;
    const bool on_gpu = context_.cluster().on_gpus;
    print(fmt::format("{} on {}", counted(context_.ranks(), "rank"),
                      context_.hardware().description));
    if (context_.rank() == 0) warn(context_.hardware().warnings);

    report("exchanges arrive whole",
           check_exchange(context_, context_.exchange().communicator(), false));
    report("random steps agree with the float64 reference",
           check_scenarios({.runtime = runtime}, options_.seeds, world_).difference);
    report("large batches with hot rows agree with it",
           check_scenarios({.runtime = runtime, .large = true}, (options_.seeds + 7) / 8, world_)
               .difference);
    report("key tables agree with it",
           check_scenarios({.runtime = runtime, .keys = true}, options_.seeds, world_).difference);
    if (on_gpu) check_models();
    if (context_.ranks() == 1) {
      report("3 ranks in this process agree with the reference", on_threads(3));
      if (on_gpu) report("graphs replay under a changing rate", through_graphs());
      if (on_gpu) report("checkpoints pass to and from the CPU", check_checkpoints(runtime));
      if (on_gpu) nccl_alone();
    }
    measure();
    if (failures_ > 0) throw SystemError(counted(failures_, "check") + " failed", true);
  }

 private:
  void check_models() {
    using enum ProductPrecision;
    const RuntimeConfig& runtime = options_.runtime;
    report("a DLRM trains as on the CPU", check_model(runtime, ModelType::kDlrm, kFp32, world_));
    for (const ProductPrecision precision : {kFp32, kTf32, kBf16}) {
      report(fmt::format("a DCNv2 in {} trains as on the CPU", name_of(precision)),
             check_model(runtime, ModelType::kDcnV2, precision, world_));
    }
  }

  std::string on_threads(int ranks) const {
    std::vector<std::future<std::string>> results;
    for (const Comm& comm : in_process_communicators(ranks)) {
      results.push_back(std::async(std::launch::async, [this, comm] {
        return check_scenarios({.runtime = options_.runtime}, options_.seeds, comm).difference;
      }));
    }
    std::string difference;
    for (std::future<std::string>& result : results)
      difference = std::max(difference, result.get());
    return difference;
  }

  // Some batches fit the graphs' capacity, and some do not.
  std::string through_graphs() const {
    RuntimeConfig runtime = options_.runtime;
    runtime.plan_batch_size = 20;
    runtime.graph_ids = 1100;
    const ScenarioResult result = check_scenarios({.runtime = runtime}, options_.seeds, world_);
    return result.replays == 0 ? "none was replayed" : result.difference;
  }

  void nccl_alone() {
    if (const std::string problem = nccl_problem(); !problem.empty()) {
      print("skipped NCCL: " + problem);
      return;
    }
    const auto nccl = nccl_communicator(context_.peers(), context_.device(),
                                        {options_.runtime.timeout_seconds, true});
    report(fmt::format("NCCL {} sends, receives and reduces on one rank", nccl->version()),
           check_exchange(context_, *nccl, true));
  }

  void measure() {
    const size_t bytes = options_.mebibytes << 20;
    print(fmt::format("\ncopy within a rank: {:.1f} GB/s, reads and writes counted",
                      copy_bandwidth(context_, bytes) / 1e9));
    if (context_.ranks() > 1)
      print(fmt::format("all-to-all: {:.1f} GB/s sent by each rank",
                        exchange_bandwidth(context_, bytes) / 1e9));
    constexpr int64_t kDim = 128;
    const Shape shape{"uniform*",
                      std::vector<int64_t>(context_.ranks(), bytes / (kDim * sizeof(float))),
                      std::vector<int64_t>(context_.ranks(), 20),
                      {kDim},
                      64 * options_.mebibytes,
                      0};
    bench({.shapes = {shape}, .runtime = options_.runtime, .warmup = 2, .steps = 7, .warns = false},
          world_);
  }

  void print(const std::string& line) const {
    if (context_.rank() == 0) say(line + "\n");
  }

  void report(const std::string& claim, const std::string& difference) {
    const std::string first = context_.peers().first_problem(difference);
    failures_ += first.empty() ? 0 : 1;
    print(verdict_line(claim, first));
  }

  const SelftestOptions& options_;
  Comm world_;
  Context context_;
  int failures_ = 0;
};

}  // namespace

std::string verdict_line(const std::string& claim, const std::string& problem) {
  return problem.empty() ? "ok      " + claim : fmt::format("FAILED  {}: {}", claim, problem);
}

void selftest(const SelftestOptions& options, const Comm& communicator) {
  Selftest(options, communicator).run();
}

}  // namespace tbe
