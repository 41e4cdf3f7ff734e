#include "launcher/launch.h"

#include <fmt/format.h>

#include <atomic>
#include <cmath>
#include <csignal>
#include <thread>

#include "base/files.h"
#include "base/poll.h"
#include "base/signals.h"
#include "base/text.h"
#include "job/control/coordinator.h"
#include "job/run_folder.h"
#include "launcher/environment.h"
#include "launcher/logs.h"
#include "launcher/mpirun.h"
#include "launcher/servers.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;
using std::chrono::steady_clock;

constexpr double kLongestBackoff = 300;
// The time that ranks get to exit by themselves after a failure, and then mpirun to obey SIGTERM.
constexpr double kWindDownSeconds = 3;
constexpr double kTerminateSeconds = 5;

std::atomic<int> interrupts = 0;
std::atomic<bool> terminating = false;
std::atomic<bool> stop_signal = false;
std::atomic<bool> checkpoint_signal = false;

void catch_signals() {
  catch_ending_signals([](int number) {
    if (number == SIGINT) ++interrupts;
    // After SIGINT, SIGHUP or SIGUSR1, a job that cannot save is better left running.
    if (number != SIGINT && number != SIGHUP && number != SIGUSR1) terminating = true;
    (number == SIGUSR1 ? checkpoint_signal : stop_signal) = true;
  });
  std::signal(SIGPIPE, SIG_IGN);
}

class Launcher {
 public:
  Launcher(const LaunchOptions& options, const Config& config)
      : options_(options),
        timeout_seconds_(config.runtime.timeout_seconds),
        coordinator_({options.out, options.listen, spans_hosts(options.hosts), timeout_seconds_}),
        servers_(options, config.monitoring, coordinator_),
        mpirun_(options.mpirun) {}

  int run() {
    if (const std::string url = servers_.page_url(); !url.empty()) echo(0, "live page: " + url);
    std::vector<Host> hosts = options_.hosts;
    int64_t saved_step = -1;
    for (int restarts = 0;; ++restarts) {
      const Outcome outcome = count_slots(hosts) >= options_.min_ranks
                                  ? attempt(fill(hosts, options_.ranks))
                                  : too_few(hosts);
      if (outcome.status == 0) return 0;
      const Coordinator::View view = coordinator_.view();
      log_event(options_.out, "failure", view.step, outcome.error);
      echo(1, "error: " + outcome.error);
      if (outcome.lasting || view.stop_wanted) return outcome.status;
      if (std::exchange(saved_step, view.saved_step) < view.saved_step) restarts = 0;
      if (restarts >= options_.max_restarts) {
        note("give_up", fmt::format("giving up after {}; the ranks' logs are in {}",
                                    counted(restarts, "restart"), printable(logs().string())));
        return 1;
      }
      back_off(restarts);
      if (spans_hosts(options_.hosts)) hosts = look_for_hosts(hosts);
      if (!stop_wanted()) continue;
      note("stop", "stopped before the restart; the same command resumes the job");
      return 0;
    }
  }

 private:
  fs::path logs() const { return fs::path(options_.out) / "logs"; }

  void note(const std::string& kind, const std::string& text) {
    log_event(options_.out, kind, coordinator_.view().step, text);
    echo(0, text);
  }

  // Turns any new signals into orders, and returns whether the job is to stop.
  bool stop_wanted() {
    if (checkpoint_signal.exchange(false)) coordinator_.order({.command = "checkpoint"});
    if (stop_signal.exchange(false) && !coordinator_.view().stop_wanted) {
      if (interrupts > 0)
        echo(0, "stopping at a checkpoint; another Ctrl-C ends the job without one");
      coordinator_.order({0, "stop", std::vector<std::string>(terminating ? 1 : 0, "signal")});
    }
    return coordinator_.view().stop_wanted;
  }

  // Once the job has trained, restarts use the run's own job file, since the user's may change.
  std::vector<std::string> worker_command(const std::string& job) const {
    std::vector<std::string> command = {
        options_.worker,
        "--launch",
        job,
        "--bind",
        "--progress=lines",
        "--out",
        fs::absolute(options_.out),
        "--config",
        fs::absolute(has_run_ ? RunFolder(options_.out).latest_job() : fs::path(options_.config))};
    for (size_t i = 0; i < options_.overrides.size() && !has_run_; ++i)
      command.push_back("--set=" + options_.overrides[i]);
    if (!options_.init_from.empty())
      command.insert(command.end(), {"--init-from", fs::absolute(options_.init_from)});
    if (!options_.trace.empty())
      command.insert(command.end(), {"--trace", fs::absolute(options_.trace)});
    return command;
  }

  // A SystemError fails only this attempt, since a full disk may have room again by the next.
  Outcome attempt(const std::vector<Host>& hosts) {
    try {
      return start_and_watch(hosts);
    } catch (const SystemError& error) {
      coordinator_.end(error.what());
      return {1, error.what()};
    }
  }

  Outcome start_and_watch(const std::vector<Host>& hosts) {
    std::vector<std::string> by_rank;
    for (const Host& host : hosts) by_rank.insert(by_rank.end(), host.slots, host.name);
    const std::string job = random_hex(8);
    coordinator_.begin(job, by_rank);
    Logs output(logs());
    std::unique_ptr<Process> process =
        mpirun_.start(hosts, worker_command(job),
                      [&](int stream, std::string_view text) { output.take(stream, text); });
    const std::optional<Outcome> cut_short = watch(*process, count_slots(hosts));
    const std::optional<int> status = process->wait(0);
    // The last heartbeats may be a moment behind mpirun's exit.
    poll_until(status.value_or(0) == 0 ? 0 : 0.2,
               [this] { return coordinator_.view().failure.has_value(); });
    const Coordinator::View view = coordinator_.view();
    coordinator_.end("the launcher has ended this start of the job");
    process->end(kTerminateSeconds);
    process.reset();
    mpirun_.clean_up();
    output.flush();
    has_run_ = has_run_ || view.trains;

    if (cut_short) return *cut_short;
    // A rank that cannot read the job file has no heartbeat to tell of that.
    if (status == 2 && !(view.failure && view.failure->lasting))
      return {2, output.complaint(), true};
    if (view.failure) return *view.failure;
    if (!status || *status == 0 || view.ended_ranks == count_slots(hosts)) return {};
    return {1, fmt::format("mpirun ended with status {}{}{}", *status,
                           output.complaint().empty() ? "" : ": ", output.complaint())};
  }

  // Waits until mpirun has exited, or has had its time to. Returns an outcome if the user has cut
  // the wait short.
  std::optional<Outcome> watch(Process& process, int ranks) {
    auto deadline = steady_clock::time_point::max();
    while (!process.wait(0.02) && steady_clock::now() < deadline) {
      const bool stops = stop_wanted();
      const Coordinator::View view = coordinator_.view();
      if (interrupts > 1) return Outcome{1, "the job was ended without a checkpoint", true};
      if (stops && !view.trains && !view.failure) {
        note("stop", "stopped before the first step");
        return Outcome();
      }
      if (view.failure) deadline = std::min(deadline, deadline_in(kWindDownSeconds));
      if (view.ended_ranks == ranks) deadline = std::min(deadline, deadline_in(timeout_seconds_));
    }
    return std::nullopt;
  }

  void back_off(int restarts) {
    const double seconds = std::min(std::ldexp(options_.backoff_seconds, std::min(restarts, 30)),
                                    std::max(kLongestBackoff, options_.backoff_seconds));
    note("restart", fmt::format("restart {} of at most {} in {} s", restarts + 1,
                                options_.max_restarts, seconds));
    for (const auto end = deadline_in(seconds); steady_clock::now() < end && !stop_wanted();)
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }

  // Probes all hosts, since a host that was lost before may be back.
  std::vector<Host> look_for_hosts(const std::vector<Host>& before) {
    std::vector<Host> found = mpirun_.reachable(
        options_.hosts, std::clamp(timeout_seconds_, 5.0, 60.0), [this] { return stop_wanted(); });
    for (const Host& host : options_.hosts) {
      const bool there = std::ranges::count(found, host) > 0;
      if (there == (std::ranges::count(before, host) > 0) || stop_wanted()) continue;
      note("host", fmt::format("host {} {}", host.name, there ? "is back" : "is lost"));
    }
    return found;
  }

  Outcome too_few(const std::vector<Host>& hosts) const {
    return {1, fmt::format("the hosts that answer have {}, and the job needs {}; --min-ranks lets "
                           "it go on with fewer",
                           counted(count_slots(hosts), "slot"), options_.min_ranks)};
  }

  const LaunchOptions& options_;
  double timeout_seconds_;
  Coordinator coordinator_;
  Servers servers_;
  Mpirun mpirun_;
  bool has_run_ = false;
};

}  // namespace

int launch(const LaunchOptions& options) {
  const LoadedJob loaded = load_job(options.config, options.overrides);
  RunFolder::check(options.out);
  find_program(options.mpirun.front(),
               ": the launcher needs Open MPI (on Debian or Ubuntu, openmpi-bin). tbe-worker "
               "trains on one rank without it");
  if (!spans_hosts(options.hosts)) find_program(options.worker);
  forget_enclosing_job();
  catch_signals();
  return Launcher(options, loaded.job.embeddings).run();
}

}  // namespace tbe
