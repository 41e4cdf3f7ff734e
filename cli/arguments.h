// What the command lines of `tbe-worker` and `tbe` have in common.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "base/console.h"
#include "base/text.h"
#include "config/names.h"
#include "tbe/error.h"
#include "tbe/version.h"

namespace tbe {

template <class Enum>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, Enum& value,
                        const std::string& help,
                        const std::vector<std::string>& names = names_of<Enum>()) {
  const auto store = [&value, names](const std::string& name) {
    value = static_cast<Enum>(std::ranges::find(names, name) - names.begin());
  };
  return app.add_option_function<std::string>(flag, store, help)
      ->check(CLI::IsMember(names).description(""))
      ->type_name(fmt::format("{}", fmt::join(names, "|")))
      ->default_str(names.at(static_cast<size_t>(value)));
}

inline CLI::Validator up_to(int64_t most) { return CLI::Range(int64_t{1}, most).description(""); }

inline void add_hardware(CLI::App& app, RuntimeConfig& runtime) {
  add_choice(app, "--backend", runtime.backend, "A GPU if there is one, unless set");
  add_choice(app, "--simd", runtime.simd, "The CPU's instruction set");
  app.add_option("--threads", runtime.threads, "Of each rank; its share of the cores by default");
}

inline void add_force(CLI::App& app, bool& force) {
  app.add_flag("--force", force, "Replace any file but the run's own and the data");
}

struct JobArguments {
  std::string config;
  std::vector<std::string> overrides;
};

/// Adds --config and --set, which fill the `config` and `overrides` of `job`.
void add_job(CLI::App& app, auto& job) {
  app.add_option("--config", job.config, "The job file")->type_name("FILE");
  app.add_option("--set", job.overrides, "Override a key of the job file, such as train.epochs=3")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

/// Adds the flags that `tbe launch` shares with the worker. Each fills the like-named member.
void add_run(CLI::App& app, auto& run) {
  add_job(app, run);
  app.add_option("--out", run.out, "The folder for the results; a run that is there resumes")
      ->type_name("RUN");
  app.add_option("--init-from", run.init_from,
                 "Start from the model and optimizer state of another run")
      ->type_name("RUN");
  app.add_option("--listen", run.listen,
                 "Where heartbeats and commands arrive: loopback, or all addresses if the job "
                 "spans hosts")
      ->type_name("ADDRESS");
  app.add_option("--trace", run.trace,
                 "Write ten steps of all ranks as a Chrome trace, for Perfetto")
      ->type_name("FILE");
}

/// Returns false if it has answered --help or --version. Bad usage throws ConfigError.
inline bool parse_arguments(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", app.get_name() + " " + version(), "Print the version and exit");
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& answer) {
    std::ostringstream text;
    app.exit(answer, text);
    say(text.str());
    return false;
  } catch (const CLI::ParseError& error) {
    std::vector<std::string> commands;
    for (const CLI::App* command : app.get_subcommands({})) {
      if (!command->get_group().empty()) commands.push_back(command->get_name());
    }
    if (argc > 1 && argv[1][0] != '-' && !commands.empty() &&
        std::ranges::count(commands, argv[1]) == 0)
      throw ConfigError("there is no command " + quote(argv[1]) + suggestion(argv[1], commands));
    throw ConfigError(printable(error.what()) + "; see " + app.get_name() + " --help");
  }
}

}  // namespace tbe
