// A rank's link to its coordinator. Its own thread sends heartbeats, even while the rank is stuck.
#pragma once

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>

#include "job/control/activity.h"
#include "job/control/messages.h"
#include "job/control/run_files.h"
#include "job/control/wire.h"

namespace tbe {

class Heartbeat {
 public:
  struct Options {
    std::filesystem::path run;
    std::string job;
    int rank = 0;
    bool launched = false;
    double timeout_seconds = 0;
    /// This must end the process. `told` is false if the coordinator itself was lost.
    std::function<void(const std::string& reason, bool told)> on_end;
  };

  /// Connects as soon as the run's folder has the `control.json` of this job.
  Heartbeat(Options options, std::shared_ptr<Activity> activity);

  /// Throws ConfigError, with the likely cause, unless the coordinator answers well within the
  /// timeout.
  void expect_contact();

  /// Only rank 0 gets orders.
  bool has_orders() const { return has_orders_; }
  std::vector<Order> take_orders();
  void answer(const Answer& answer) { send("answer", answer); }
  /// Sends the figures that `tbe status` shows.
  void report(const Message& figures) { send("report", figures); }
  /// Sends the addresses at which the ranks serve their metrics.
  void list_targets(const Message& groups) { send("targets", groups); }
  /// Sends the rank's outcome. After that, neither side takes a lost connection for a failure.
  void leave(const Outcome& outcome);

 private:
  void send(const char* kind, const Message& content);
  void on_line(const std::string& line);
  void on_loss();
  void on_tick(double seconds);
  void connect();
  void send_beat(Message message);
  std::string lack_of_contact() const;
  std::string coordinator_was(const char* what) const;

  Options options_;
  std::shared_ptr<Activity> activity_;

  std::mutex mutex_;
  std::condition_variable answered_;
  std::optional<Contact> contact_;
  Wire::Peer peer_ = 0;
  /// Rank 0's latest beat. It is empty until the coordinator first answers.
  std::optional<Beat> first_rank_;
  bool ended_ = false;
  /// If this is not empty, the next tick ends the process with this reason.
  std::string exit_reason_;
  double silent_seconds_ = 0;
  double idle_seconds_ = 0;
  int64_t progress_ = 0;
  int64_t polls_ = 0;
  bool polling_ = false;
  std::vector<Order> orders_;
  std::atomic<bool> has_orders_ = false;

  /// The wire is the last member, so that its thread ends first.
  Wire wire_;
};

}  // namespace tbe
