// tbe: the launcher, the commands for a running job, and the tools that need no ranks.

#include <unistd.h>

#include <functional>

#include "base/files.h"
#include "base/temporary.h"
#include "cli/arguments.h"
#include "cli/run_main.h"
#include "data/safetensors/convert.h"
#include "job/plan.h"
#include "launcher/commands.h"
#include "launcher/launch.h"
#include "launcher/page.h"
#include "launcher/process.h"
#include "sharding/describe.h"

namespace tbe {
namespace {

// The arguments of all commands. Only one command is parsed, so they can share members.
struct Arguments {
  JobArguments job;
  DataConfig data;
  LaunchOptions launch{.min_ranks = 0, .worker = sibling_program("tbe-worker")};
  std::string hosts = "localhost";
  std::string hostfile;
  std::string mpirun = "mpirun";
  std::string run;
  std::vector<std::string> runs;
  std::string file;
  std::string out;
  std::vector<std::string> changes;
  Precision precision = Precision::kFp32;
  int ranks = 1;
  double timeout_seconds = 3600;
  double status_timeout_seconds = 10;
  bool json = false;
  bool force = false;
  bool covered = false;
  bool null = false;
};

// Runs a command once its arguments are parsed, and returns the exit status.
using Action = std::function<int()>;

CLI::Option* add_ranks(CLI::App& app, const std::string& flag, int& ranks,
                       const std::string& help) {
  return app.add_option(flag, ranks, help)->check(CLI::Range(1, 1 << 16).description(""));
}

// What the job does not set is taken as if all ranks ran on this host.
Action add_plan(CLI::App& app, Arguments& given) {
  app.footer(
      "Unless runtime.memory_budget is set, the ranks share this host's free memory, or its "
      "GPUs'; --set hardware.preset=h100 plans for a cluster of those.");
  add_job(app, given.job);
  app.get_option("--config")->required();
  add_ranks(app, "-n,--ranks", given.ranks, "The number of ranks")->capture_default_str();
  app.add_flag("--json", given.json, "Print it as a run's plan.json");
  return [&given] {
    const LoadedJob loaded = load_job(given.job.config, given.job.overrides);
    warn(loaded.warnings);
    const Config& config = loaded.job.embeddings;
    const Plan plan = plan_job(loaded.job, cluster_to_plan_for(config, given.ranks));
    warn(plan_warnings(config, plan));
    say(given.json ? plan_json(config, plan) : plan_text(config, plan));
    return 0;
  };
}

Action add_launch(CLI::App& app, Arguments& given) {
  app.footer("Ctrl-C saves a checkpoint and stops. The same command then resumes the job.");
  LaunchOptions& options = given.launch;
  add_ranks(app, "-n,--ranks", options.ranks, "The number of ranks")->capture_default_str();
  add_run(app, options);
  app.get_option("--config")->required();
  app.get_option("--out")->required();
  CLI::Option* hosts =
      app.add_option("--hosts", given.hosts,
                     "Such as a:8,b:8; without numbers they share the ranks evenly")
          ->type_name("LIST");
  app.add_option("--hostfile", given.hostfile, "The same as lines of NAME or NAME slots=N")
      ->type_name("FILE")
      ->excludes(hosts);
  add_ranks(app, "--min-ranks", options.min_ranks,
            "Go on without a lost host, with at least so many ranks");
  app.add_option("--max-restarts", options.max_restarts,
                 "In a row, with no new checkpoint between them")
      ->check(CLI::Range(0, 1 << 20).description(""))
      ->capture_default_str();
  app.add_option("--backoff", options.backoff_seconds,
                 "Before the first of those; it doubles, up to 300")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.0, 1e6).description(""))
      ->capture_default_str();
  app.add_option("--page", options.page,
                 "Where the live page is; a free port of loopback unless set")
      ->type_name("[ADDRESS:]PORT|off");
  app.add_option("--metrics-port", options.metrics_port,
                 "Of the launcher's own metrics; a free one unless set")
      ->type_name("PORT")
      ->check(CLI::Range(0, UINT16_MAX).description(""));
  app.add_option("--worker", options.worker, "By default the tbe-worker beside this program")
      ->type_name("PROGRAM");
  app.add_option("--mpirun", given.mpirun, "By default the one on the PATH")->type_name("PROGRAM");
  app.add_option("arguments", options.mpirun, "After --, more arguments for mpirun");
  return [&] {
    if (options.out.empty()) throw ConfigError("--out needs a folder");
    if (options.min_ranks > options.ranks) throw ConfigError("--min-ranks is more than -n");
    if (options.min_ranks == 0) options.min_ranks = options.ranks;
    if (!options.mpirun.empty() && !options.mpirun.front().starts_with('-'))
      throw ConfigError(quote(options.mpirun.front()) +
                        " is no option of mpirun; see tbe launch --help");
    options.mpirun.insert(options.mpirun.begin(), given.mpirun);
    options.hosts = given.hostfile.empty() ? parse_hosts(given.hosts, options.ranks)
                                           : read_hostfile(given.hostfile, options.ranks);
    return launch(options);
  };
}

void add_timeout(CLI::App& app, double& seconds) {
  app.add_option("--timeout", seconds, "How long to wait for the answer")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.001, 1e8).description(""))
      ->capture_default_str();
}

Action add_status(CLI::App& app, Arguments& given) {
  app.add_option("RUN", given.run, "The job's folder")->required();
  app.add_flag("--json", given.json, "Print a JSON object");
  add_timeout(app, given.status_timeout_seconds);
  return [&given] { return show_status(given.run, given.json, given.status_timeout_seconds); };
}

Action add_command(CLI::App& app, Arguments& given) {
  app.add_option("RUN", given.run, "The job's folder")->required();
  if (app.get_name() == "set")
    app.add_option("CHANGES", given.changes, "Such as optimizer.learning_rate=0.01")
        ->type_name("KEY=VALUE")
        ->required();
  add_timeout(app, given.timeout_seconds);
  return [&given, name = app.get_name()] {
    return give_command(given.run, name, given.changes, given.timeout_seconds);
  };
}

Action add_reader(CLI::App& app, Arguments& given) {
  app.add_option("RUN", given.run, "A run, a folder that the library saved to, or one checkpoint")
      ->required();
  if (app.get_name() == "inspect") {
    app.add_flag("--json", given.json, "Print a JSON object");
    return [&given] { return inspect(given.run, given.json); };
  }
  app.add_option("FILE", given.file, "Such as tables.safetensors")->required();
  add_choice(app, "--precision", given.precision,
             "Of the weights; int8 has a scale and a bias for each row");
  add_force(app, given.force);
  return [&given] {
    remove_temporaries_on_signals();
    export_model(given.run, given.file, given.precision, given.force);
    return 0;
  };
}

Action add_files(CLI::App& app, Arguments& given) {
  app.footer("To delete what has been learned: tbe files RUN --covered -0 | xargs -0 rm -f");
  app.add_option("RUN", given.run, "A run with data.follow")->required();
  CLI::Option* covered =
      app.add_flag("--covered", given.covered, "Print only the paths that a checkpoint covers");
  app.add_flag("-0,--null", given.null, "End each with a zero byte")->needs(covered);
  return [&given] {
    return list_followed_files(
        given.run, given.covered ? std::optional(given.null ? '\0' : '\n') : std::nullopt);
  };
}

// The reader's advice names settings, and there is no job file yet.
std::string with_flags_of_init(std::string message) {
  for (const auto& [key, flag] : {std::pair("data.decimal", "--decimal"),
                                  {"data.id_text", "--id-text"},
                                  {"data.encoding", "--encoding"},
                                  {"data.label_threshold", "--label-threshold"},
                                  {"data.quotes", "--no-quotes"}}) {
    if (message.find(key) != message.npos) message += fmt::format(" (for tbe init: {})", flag);
  }
  return message;
}

Action add_init(CLI::App& app, Arguments& given) {
  app.footer("Save what it prints: tbe init clicks.csv --label clicked > job.toml");
  app.add_option("DATA", given.data.train, "Files, folders or globs")->required();
  app.add_option("--label", given.data.label, "The column to predict")
      ->type_name("COLUMN")
      ->capture_default_str();
  app.add_option_function<double>(
         "--label-threshold", [&given](double least) { given.data.label_threshold = least; },
         "If that column holds ratings or counts: the least that is positive")
      ->type_name("NUMBER");
  app.add_option("--weight", given.data.weight, "The column of the samples' weights")
      ->type_name("COLUMN");
  app.add_option("--group", given.data.group, "Also give the AUC within the groups of this column")
      ->type_name("COLUMN");
  add_choice(app, "--decimal", given.data.decimal,
             "The decimal mark, if the data leaves that open");
  add_choice(app, "--id-text", given.data.rules.id_text,
             "Whether ids are taken as they are written");
  app.add_option("--encoding", given.data.encoding,
                 "Of files without a byte-order mark, as iconv names it")
      ->type_name("NAME")
      ->capture_default_str();
  app.add_flag("!--no-quotes", given.data.quotes, "Take quotes for plain text");
  const std::vector others =
      app.get_options([](CLI::Option* each) { return each->nonpositional(); });
  app.add_flag("--follow", given.data.follow,
               "Learn from the files of these folders as they arrive");
  CLI::Option* extend = app.add_option("--extend", given.file,
                                       "Keep this earlier job, and fit it to the columns of DATA")
                            ->type_name("JOB|RUN");
  return [&given, others, extend] {
    if (extend->count() > 0) {
      for (const CLI::Option* other : others) {
        if (other->count() > 0)
          throw ConfigError(other->get_name() +
                            " has no effect: --extend keeps the earlier job's settings");
      }
      say(propose_extension(given.file, given.data.train, given.data.follow));
      return 0;
    }
    try {
      say(propose_job(given.data));
    } catch (const InputError& error) {
      throw InputError(with_flags_of_init(error.what()));
    }
    return 0;
  };
}

Action add_convert(CLI::App& app, Arguments& given) {
  add_job(app, given.job);
  app.get_option("--config")->required();
  app.add_option("--out", given.out, "A new folder for the shards")
      ->type_name("FOLDER")
      ->required();
  return [&given] {
    const LoadedJob loaded = load_job(given.job.config, given.job.overrides);
    warn(loaded.warnings);
    remove_temporaries_on_signals();
    const Converted done = convert(loaded.job, given.out);
    warn(done.warnings);
    say(fmt::format("wrote {} in {}; to train on them, pass --config {}\n",
                    counted(done.samples, "sample"), counted(done.shards, "shard"),
                    printable(done.job_file.string())));
    return 0;
  };
}

Action add_report(CLI::App& app, Arguments& given) {
  app.footer(
      "The file is RUN/report.html for one run and comparison.html for several, unless one is "
      "named last.");
  app.add_option("RUN", given.runs,
                 "A run's folder, or several to compare, and then perhaps a file")
      ->required();
  add_force(app, given.force);
  return [&given] {
    std::vector<std::filesystem::path> runs(given.runs.begin(), given.runs.end());
    std::filesystem::path file;
    if (std::error_code ignored; runs.size() > 1 && runs.back().has_extension() &&
                                 !std::filesystem::is_directory(runs.back(), ignored)) {
      file = runs.back();
      runs.pop_back();
    }
    remove_temporaries_on_signals();
    write_report(runs, file, given.force);
    return 0;
  };
}

// This process becomes the worker, and so gets the signals and the rank that were meant for it.
[[noreturn]] void hand_to_worker(std::vector<std::string> arguments) {
  const std::string worker = find_program(sibling_program("tbe-worker"));
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(),
                         [](std::string& each) { return each.data(); });
  execv(worker.c_str(), pointers.data());
  refuse_path("start", worker, errno);
}

void hand_over_worker_commands(std::vector<std::string> arguments) {
  if (arguments.size() < 2 || (arguments[1] != "train" && arguments[1] != "predict")) return;
  for (const std::string& argument : arguments) {
    if (argument != "-n" && !argument.starts_with("--ranks")) continue;
    throw ConfigError(
        arguments[1] == "train"
            ? "tbe train is one rank: for several, give the same arguments to tbe launch"
            : "tbe predict is one rank: for several, start it with mpirun");
  }
  arguments[0] = arguments[1] == "train" ? "tbe train" : "tbe";
  if (arguments[1] == "train") arguments.erase(arguments.begin() + 1);
  hand_to_worker(arguments);
}

int run(int argc, char** argv) {
  hand_over_worker_commands({argv, argv + argc});
  CLI::App app("Trains recommendation models, and scores data with them.", "tbe");
  app.footer("Exit status: 0 done, 2 bad usage, job file or data, 1 any other failure.");
  app.require_subcommand(1);
  Arguments given;
  std::map<const CLI::App*, Action> actions;
  const auto add = [&](const char* name, const auto& declare, const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    actions[command] = declare(*command, given);
  };
  add("init", add_init, "Print a job file for your data");
  app.add_subcommand("train", "Train a job in this process");
  add("launch", add_launch, "Train on several ranks, and restart them after a failure");
  app.add_subcommand("predict", "Score data with the model of a run");
  add("convert", add_convert, "Turn a job's data into sample shards, which read faster");
  add("plan", add_plan, "Show where each table would go, what it costs, and how long a step takes");
  add("status", add_status, "Show what each rank of a job is doing");
  add("checkpoint", add_command, "Make a job save a checkpoint");
  add("pause", add_command, "Hold a job between two steps");
  add("resume", add_command, "Let a paused job go on");
  add("stop", add_command, "Make a job save a checkpoint and exit");
  add("set", add_command, "Change hyperparameters of a running job");
  add("files", add_files, "List the files that a job has taken from the log that it follows");
  add("report", add_report, "Write a run's page, or a comparison of runs, as one HTML file");
  add("inspect", add_reader, "Describe and verify checkpoints");
  add("export", add_reader, "Write a checkpoint's tables for PyTorch");
  return parse_arguments(app, argc, argv) ? actions.at(app.get_subcommands().front())() : 0;
}

}  // namespace
}  // namespace tbe

int main(int argc, char** argv) { return tbe::run_main(tbe::run, argc, argv); }
