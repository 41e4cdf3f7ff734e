// tbe: the tools that need no ranks.

#include "runtime/gpu_choice.h"
#include "sharding/describe.h"
#include "worker/arguments.h"
#include "worker/model.h"

namespace tbe {
namespace {

// What the job does not set is taken as if all ranks ran on this host.
void print_plan(const JobArguments& arguments, int ranks, bool json) {
  const LoadedJob loaded = load_job(arguments.config, arguments.overrides);
  warn(loaded.warnings);
  const Config& config = loaded.job.embeddings;
  const Plan plan = plan_job(loaded.job, cluster_on_this_host(config, ranks));
  say(json ? plan_json(config, plan) : plan_text(config, plan));
}

void run(int argc, char** argv) {
  CLI::App app("Tools for tbe jobs. tbe-worker trains them.", "tbe");
  app.require_subcommand(1);

  CLI::App& plan = *app.add_subcommand("plan", "Show where each table would go, and what it costs");
  plan.footer(
      "Unless runtime.memory_budget is set, the ranks share this host's free memory, or its "
      "GPUs'.");
  JobArguments job;
  job.add_to(plan);
  plan.get_option("--config")->required();
  int ranks = 1;
  plan.add_option("-n,--ranks", ranks, "The number of ranks")
      ->check(CLI::Range(1, 1 << 16))
      ->capture_default_str();
  bool json = false;
  plan.add_flag("--json", json, "Print it as a run's plan.json");

  if (parse_arguments(app, argc, argv)) print_plan(job, ranks, json);
}

}  // namespace
}  // namespace tbe

int main(int argc, char** argv) {
  try {
    tbe::run(argc, argv);
    return 0;
  } catch (const std::exception& failure) {
    tbe::report(failure);
    return tbe::exit_status(failure);
  }
}
