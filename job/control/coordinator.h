// Receives the ranks' heartbeats and the users' commands. It runs in `tbe launch` or, without that,
// in rank 0, and keeps the run's folder locked for as long as it lives.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

#include "job/control/messages.h"
#include "job/control/run_files.h"
#include "job/control/wire.h"

namespace tbe {

class Coordinator {
 public:
  struct Options {
    std::filesystem::path run;
    /// Where to listen. Empty means loopback or, for a job that spans hosts, all addresses.
    std::string address;
    bool spans_hosts = false;
    double timeout_seconds = 0;
  };

  explicit Coordinator(const Options& options);
  ~Coordinator();

  /// Expects the ranks of a new start of the job. `hosts` has each rank's host, or "" if unknown.
  void begin(const std::string& job, const std::vector<std::string>& hosts);
  /// Tells the ranks to exit at once. Unanswered orders wait for the next start.
  void end(const std::string& reason);
  /// Queues an order that no client waits for, such as one from a signal to the launcher.
  void order(const Order& order);
  /// Logs the failure and unlocks the run, for a process that will exit without its destructors.
  void abandon(const std::string& reason);

  struct View {
    /// The first failure or, if that was secondhand, the cause that was reported just after it.
    std::optional<Outcome> failure{};
    int ended_ranks = 0;
    bool stop_wanted = false;
    int64_t step = 0;
    /// The step of the latest checkpoint or -1, and whether rank 0 has finished this start-up.
    int64_t saved_step = -1;
    bool trains = false;
  };
  View view() const;

  struct Health {
    int ranks = 0;
    int restarts = 0;
    /// For each rank that is alive, the seconds since its latest heartbeat.
    std::map<int, double> heartbeat_ages{};
  };
  Health health() const;
  /// The answer to `tbe status`.
  Message status() const;

  /// Adds the launcher's own metrics to `RUN/targets.json`.
  void list_launcher(const Message& target);

 private:
  struct Pending {
    Order order;
    Wire::Peer client;
  };

  void on_line(Wire::Peer peer, const std::string& line);
  void on_loss(Wire::Peer peer);
  void on_tick(double seconds);
  void on_join(Wire::Peer peer, const Message& message);
  void on_beat(Wire::Peer peer, int rank, const Message& message);
  void take(Order order, Wire::Peer client);
  void answer(Wire::Peer client, const Answer& answer);
  void fail(const Outcome& outcome);
  void disconnect_ranks(const Message& final_message);
  Message describe() const;
  void write_targets(Message groups) const;

  Options options_;
  RunLock lock_;
  Contact contact_;

  mutable std::mutex mutex_;
  std::vector<Watched> ranks_;
  std::map<Wire::Peer, int> rank_of_;
  Wire::Peer first_rank_ = 0;
  bool watching_ = false;
  int starts_ = 0;
  View view_;
  double failed_seconds_ = 0;
  Message report_ = Message::object();
  Message launcher_target_;
  bool paused_ = false;
  int64_t orders_ = 0;
  std::map<int64_t, Pending> pending_;

  /// The wire is the last member, so that its thread ends first.
  Wire wire_;
};

}  // namespace tbe
