#include "worker/supervision.h"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/console.h"
#include "base/signals.h"
#include "job/control/coordinator.h"
#include "job/control/heartbeat.h"
#include "job/run_folder.h"

namespace tbe {
namespace {

std::atomic<bool> stop_signal = false;
std::atomic<bool> checkpoint_signal = false;

void catch_signals() {
  catch_ending_signals([](int number) {
    (number == SIGUSR1 ? checkpoint_signal : stop_signal) = true;
    // A second Ctrl-C ends the process.
    if (number == SIGINT) std::signal(SIGINT, SIG_DFL);
  });
  std::signal(SIGPIPE, SIG_IGN);
}

// All ranks of one mpirun get the same name.
std::string name_of_job() {
  std::string name;
  for (const char* variable : {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}) {
    if (const char* value = std::getenv(variable)) name += value;
  }
  return std::to_string(std::hash<std::string>()(name));
}

}  // namespace

Supervision::Supervision(const Options& options)
    : launched_(!options.launch.empty()),
      rank_(options.place.rank),
      ranks_(options.place.ranks),
      local_rank_(options.place.local_rank) {
  catch_signals();
  const std::string job = launched_ ? options.launch : name_of_job();
  if (rank_ == 0 && !launched_) {
    RunFolder::check(options.run);
    coordinator_ = std::make_unique<Coordinator>(Coordinator::Options{
        options.run, options.listen, options.place.local_ranks < ranks_, options.timeout_seconds});
    coordinator_->begin(job, std::vector<std::string>(ranks_));
  }
  heartbeat_ = std::make_unique<Heartbeat>(
      Heartbeat::Options{
          options.run, job, rank_, launched_, options.timeout_seconds,
          [this](const std::string& reason, bool told) { end_process(reason, told); }},
      activity_);
}

Supervision::~Supervision() = default;

void Supervision::check_in(Peers& peers) {
  peers.agree("start-up", [&] {
    if (peers.rank() != rank_ || peers.size() != ranks_) {
      throw ConfigError(fmt::format(
          "this is rank {} of {}, and its environment says {} of {}: start it with mpirun or srun",
          peers.rank(), peers.size(), rank_, ranks_));
    }
    heartbeat_->expect_contact();
  });
}

void Supervision::leave(const std::exception* failure) {
  if (failure == nullptr) {
    heartbeat_->leave({});
    return;
  }
  const auto* error = dynamic_cast<const Error*>(failure);
  const ErrorKind kind = error == nullptr ? ErrorKind::kSystem : error->kind();
  heartbeat_->leave({.status = exit_status(*failure),
                     .error = message_of(*failure),
                     .lasting = exit_status(*failure) == 2 || kind == ErrorKind::kNumeric,
                     .secondhand = kind == ErrorKind::kCommunication});
}

bool Supervision::is_told_to_stop() { return stop_signal || is_output_closed(); }

const char* Supervision::signalled() {
  return is_told_to_stop() ? "stop" : checkpoint_signal ? "checkpoint" : nullptr;
}

void Supervision::forget_checkpoint_signal() { checkpoint_signal = false; }

// The main thread may be anywhere, so nothing is unwound. mpirun ends the job when the first rank
// exits, so those that have nothing to say let the others speak.
void Supervision::end_process(const std::string& reason, bool told) {
  const bool speaks = launched_ || (told ? rank_ == 0 : rank_ == 1 || local_rank_ == 0);
  if (speaks) report(CommunicationError(reason));
  if (coordinator_) coordinator_->abandon(reason);
  std::this_thread::sleep_for(std::chrono::milliseconds(speaks ? 50 : 1000));
  _exit(1);
}

}  // namespace tbe
