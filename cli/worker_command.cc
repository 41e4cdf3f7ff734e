#include "cli/worker_command.h"

#include "base/temporary.h"
#include "cli/arguments.h"
#include "diagnostics/selftest/selftest.h"
#include "runtime/comm/nccl_communicator.h"
#include "worker/binding.h"
#include "worker/predict.h"
#include "worker/train.h"

namespace tbe {
namespace {

void add_selftest(CLI::App& app, SelftestOptions& options) {
  add_hardware(app, options.runtime);
  app.add_option("--seeds", options.seeds, "Random cases in each check")
      ->check(up_to(1 << 20))
      ->capture_default_str();
  CLI::Option* mebibytes = app.add_option("--mebibytes", options.mebibytes,
                                          "Of the arrays that bandwidth is measured on")
                               ->check(up_to(1 << 16))
                               ->capture_default_str();
  app.add_option("--processes", options.processes,
                 "Start so many ranks without MPI, 2 and then 3 unless given, and check the "
                 "exchanges between them. They use NCCL even on a single GPU")
      ->type_name("N")
      ->expected(0, -1)
      ->default_str("[2,3]")
      ->check(CLI::Range(2, 16).description(""))
      ->excludes(mebibytes);
}

void add_predict(CLI::App& app, PredictOptions& options) {
  app.add_option("RUN", options.run,
                 "A run, which gives its latest model or its best, or one checkpoint")
      ->required();
  app.add_option("DATA", options.data,
                 "Files, folders or globs; the run's evaluation data unless given");
  app.add_option(
         "--out", options.out,
         "A score for each sample in order: a CSV file, a .parquet file, or - for standard output")
      ->type_name("FILE")
      ->required();
  app.add_option("--keep", options.keys, "Copy these columns of the data beside the score")
      ->type_name("COLUMN,...")
      ->allow_extra_args(false);
  app.add_flag("--raw-keys", options.raw_keys,
               "Copy those columns unchanged, even where a spreadsheet would see a formula");
  add_force(app, options.force);
  app.add_option("--set", options.overrides,
                 "Override a key of the run's job file, such as runtime.backend=cpu")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

struct RunArguments : JobArguments {
  std::string out;
  std::string init_from;
  std::string listen;
  std::string trace;
};

class TrainArguments {
 public:
  explicit TrainArguments(CLI::App& app) {
    add_run(app, run_);
    add_choice(app, "--progress", progress_, "A bar on a terminal and lines elsewhere, unless set",
               {"auto", "bar", "lines", "none"});
    app.add_flag("--bind", binds_,
                 "Give each rank its own share of its host's cores, near its GPU; for mpirun "
                 "--bind-to none");
    app.add_option("--launch", launch_)->group("");
  }

  Command command() const {
    if (run_.config.empty() || run_.out.empty()) {
      throw ConfigError("training needs --config FILE and --out RUN; see --help");
    }
    const LoadedJob loaded = load_job(run_.config, run_.overrides);
    const TrainOptions options{run_.out, run_.init_from, progress_, run_.trace};
    const RuntimeConfig& runtime = loaded.job.embeddings.runtime;
    const double timeout = runtime.timeout_seconds;
    const RankEnvironment place = read_rank_environment();
    // Processes that cannot become one job must not take the run's folder.
    if (place.launcher != RankEnvironment::Launcher::kMpi) check_rank_count(place, 1);
    if (binds_) bind_to_share(place.local_rank, place.local_ranks, runtime);
    const auto supervision = std::make_shared<Supervision>(
        Supervision::Options{run_.out, launch_, run_.listen, place, timeout});
    return {[=](const auto& communicator) { train(loaded, options, *supervision, communicator); },
            last_resort(timeout), supervision};
  }

 private:
  RunArguments run_;
  ProgressStyle progress_ = ProgressStyle::kAuto;
  bool binds_ = false;
  std::string launch_;
};

}  // namespace

Command parse_command(int argc, char** argv) {
  // `tbe train` and `tbe predict` start the worker under their own names.
  const std::string name =
      std::string_view(argv[0]) == "tbe" || std::string_view(argv[0]) == "tbe train" ? argv[0]
                                                                                     : "tbe-worker";
  CLI::App app(
      fmt::format("Trains a model whose embedding tables are sharded over the ranks of mpirun:\n"
                  "  [mpirun -n N] {} --config job.toml --out RUN",
                  name),
      name);
  app.footer("Exit status: 0 done, 2 bad usage, job file or data, 1 any other failure.");
  TrainArguments training(app);  // NOLINT(misc-const-correctness): parsing fills it
  CLI::App& bench_app =
      *app.add_subcommand("bench", "Time the embedding step, or another stage, alone");
  const std::function<Command()> benchmark = add_bench(bench_app);
  CLI::App& selftest_app = *app.add_subcommand(
      "selftest", "Check this backend and these ranks, and measure their bandwidth");
  SelftestOptions checks;
  add_selftest(selftest_app, checks);
  CLI::App& predict_app = *app.add_subcommand("predict", "Score data with the model of a run");
  PredictOptions scoring;
  add_predict(predict_app, scoring);
  app.require_subcommand(0, 1);
  if (name == "tbe train") {
    for (CLI::App* other : {&bench_app, &selftest_app, &predict_app}) other->group("");
  }
  for (const char* flag : {"--config", "--set", "--out", "--init-from", "--listen", "--progress",
                           "--bind", "--trace"}) {
    for (CLI::App* other : {&bench_app, &selftest_app, &predict_app})
      other->excludes(app.get_option(flag));
  }
  if (!parse_arguments(app, argc, argv)) return {};
  if (!app.get_subcommands().empty()) remove_temporaries_on_signals();
  is_only_user_of_nccl = !selftest_app.parsed();
  if (predict_app.parsed()) {
    const LoadedJob loaded = job_to_predict(scoring);
    return {[=](const auto& communicator) { predict(loaded, scoring, communicator); },
            loaded.job.embeddings.runtime.timeout_seconds};
  }
  if (!checks.processes.empty()) return {[=](const auto&) { selftest_on_processes(checks); }};
  if (selftest_app.parsed())
    return {[=](const auto& communicator) { selftest(checks, communicator); }};
  return bench_app.parsed() ? benchmark() : training.command();
}

}  // namespace tbe
