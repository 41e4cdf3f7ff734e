// What surrounds a training rank from before MPI starts until it exits: its signals, its heartbeat
// and, in rank 0 of a job without a launcher, the coordinator.
#pragma once

#include <exception>
#include <filesystem>
#include <memory>
#include <string>

#include "job/control/activity.h"
#include "runtime/comm/peers.h"
#include "runtime/comm/rank_environment.h"

namespace tbe {

class Coordinator;
class Heartbeat;

/// The watchdog ends a job at its timeout. All other waits get this deadline, in case that fails.
inline double last_resort(double timeout_seconds) { return std::min(timeout_seconds + 10, 1e8); }

class Supervision {
 public:
  struct Options {
    std::filesystem::path run;
    /// The launcher's name for this start of the job, if there is a launcher.
    std::string launch{};
    std::string listen{};
    /// MPI would tell this too, but only once all ranks have joined.
    RankEnvironment place{};
    double timeout_seconds = 0;
  };

  /// When the watchdog ends the job, this ends the process.
  explicit Supervision(const Options& options);
  ~Supervision();

  /// Collective. Fails unless all ranks see the run's folder and reach the coordinator.
  void check_in(Peers& peers);
  /// `failure` is null on success.
  void leave(const std::exception* failure);

  const std::shared_ptr<Activity>& activity() const { return activity_; }
  Heartbeat& heartbeat() { return *heartbeat_; }

  /// By a signal other than SIGUSR1, or by the end of the pipe that it prints to.
  static bool is_told_to_stop();
  /// "stop" then, "checkpoint" after SIGUSR1, and otherwise null.
  static const char* signalled();
  static void forget_checkpoint_signal();

 private:
  [[noreturn]] void end_process(const std::string& reason, bool told);

  bool launched_;
  /// As the environment gives them.
  int rank_;
  int ranks_;
  int local_rank_;
  std::shared_ptr<Activity> activity_ = std::make_shared<Activity>();
  std::unique_ptr<Coordinator> coordinator_;
  std::unique_ptr<Heartbeat> heartbeat_;
};

}  // namespace tbe
