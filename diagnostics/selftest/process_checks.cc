// The self-test's mode that starts its own ranks. Each check gets new processes, so one that fails
// leaves the next unharmed.

#include <fmt/format.h>

#include <csignal>

#include "base/console.h"
#include "base/text.h"
#include "config/names.h"
#include "diagnostics/selftest/checks.h"
#include "diagnostics/selftest/forked_ranks.h"
#include "diagnostics/selftest/job_check.h"
#include "diagnostics/selftest/scenario.h"
#include "diagnostics/selftest/selftest.h"
#include "runtime/comm/mpi_lifetime.h"

namespace tbe {
namespace {

class ProcessChecks {
 public:
  explicit ProcessChecks(const SelftestOptions& options)
      : runtime_(options.runtime), seeds_((options.seeds + 3) / 4) {
    // The checks are short, and one that hangs should not hold up the others for long.
    runtime_.timeout_seconds = 60;
  }

  void run(int ranks) {
    ranks_ = ranks;
    if (!report("exchanges arrive whole", check_start_and_exchange())) return;
    using enum Sharding;
    for (const Sharding sharding : {kTable, kRow, kReplicated, kColumn, kHost}) {
      report(fmt::format(R"(steps with sharding = "{}" agree with the float64 reference)",
                         name_of(sharding)),
             on_ranks([&](const auto& communicator) {
               const ScenarioOptions first{.runtime = runtime_, .sharding = sharding};
               return check_scenarios(first, seeds_, communicator).difference;
             }));
    }
    check_jobs();
    report("a killed peer ends the wait", lose_peer(SIGKILL));
    report("a frozen peer ends the wait", lose_peer(SIGSTOP));
  }

  int failures() const { return failures_; }

 private:
  std::string on_ranks(const RankCheck& check, int lost_rank = -1) const {
    return on_forked_ranks(
        {ranks_, 2 * runtime_.timeout_seconds + static_cast<double>(10 * seeds_), lost_rank},
        check);
  }

  std::string check_start_and_exchange() const {
    return on_ranks([&](const std::shared_ptr<Communicator>& communicator) {
      Context context(runtime_, communicator);
      if (context.rank() == 0) {
        say(fmt::format("{} processes on {}\n", ranks_, context.hardware().description));
        warn(context.hardware().warnings);
      }
      if (context.cluster().on_gpus && !context.exchange().uses_nccl())
        return std::string("NCCL is not in use");
      return check_exchange(context, context.exchange().communicator(), false);
    });
  }

  void check_jobs() {
    if (!on_cpu_) on_cpu_ = job_.train(1, {.backend = BackendType::kCpu}, {});
    const JobResult plain = job_.train(ranks_, runtime_, {"train.pipeline=false"});
    report("a whole job ends as on one CPU rank", compare_jobs(plain, *on_cpu_, 1e-4));
    report("the pipeline changes no bit of its loss",
           compare_jobs(job_.train(ranks_, runtime_, {"train.pipeline=true"}), plain, 0));
    for (const char* precision : {"bf16", "fp16"}) {
      const JobResult rounded =
          job_.train(ranks_, runtime_, {fmt::format("runtime.exchange_precision={}", precision)});
      const bool is_same = compare_jobs(rounded, plain, 0).empty();
      report(fmt::format("exchanges in {} change it a little", precision),
             is_same ? "nothing was rounded" : compare_jobs(rounded, plain, 2e-3));
    }
  }

  std::string lose_peer(int signal) const {
    return on_ranks(
        [&](const auto& communicator) { return check_lost_peer(runtime_, signal, communicator); },
        ranks_ - 1);
  }

  bool report(const std::string& claim, const std::string& problem) {
    failures_ += problem.empty() ? 0 : 1;
    say(verdict_line(claim, problem) + "\n");
    return problem.empty();
  }

  RuntimeConfig runtime_;
  int64_t seeds_;
  int ranks_ = 0;
  TrialJob job_;
  std::optional<JobResult> on_cpu_;
  int failures_ = 0;
};

}  // namespace

void selftest_on_processes(const SelftestOptions& options) {
  if (mpi_is_wanted())
    throw ConfigError("selftest --processes starts its own ranks: run it without mpirun", true);
  ProcessChecks checks(options);
  for (const int ranks : options.processes) checks.run(ranks);
  if (checks.failures() > 0)
    throw SystemError(counted(checks.failures(), "check") + " failed", true);
}

}  // namespace tbe
