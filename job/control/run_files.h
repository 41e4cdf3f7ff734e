// The files by which a running job locks its folder, publishes its address and logs its events.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "job/control/messages.h"
#include "monitoring/http_server.h"

namespace tbe {

std::string host_name();
/// A run has the name of its folder.
std::string name_of_run(const std::filesystem::path& run);

/// `RUN/lock`. The kernel releases it when the process ends, however that happens.
class RunLock {
 public:
  /// Makes and locks the folder. Throws InputError if it is unusable, or if another job holds it.
  explicit RunLock(const std::filesystem::path& run);
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock() { release(); }

  /// Deletes stale temporary folders, the lock's file and `control.json`, and unlocks the run.
  void release();
  /// False once the folder has been moved or deleted, so that its name may be another job's.
  bool intact() const;

  static bool is_held(const std::filesystem::path& run);

 private:
  std::filesystem::path run_;
  int descriptor_ = -1;
};

/// `RUN/control.json`, which only its owner can read.
struct Contact {
  /// Identifies this start of the job, so that the ranks of another start cannot join.
  std::string job{};
  std::string host{};
  /// The address on which the coordinator listens, or 0.0.0.0 for all.
  std::string listens_on{};
  /// The addresses at which other hosts can reach the coordinator.
  std::vector<std::string> addresses{};
  int port = 0;
  std::string token{};

  /// Makes a contact for this host, with a new token.
  static Contact make(const std::string& listens_on, int port);
  /// Returns nullopt if the file is missing or corrupt.
  static std::optional<Contact> read(const std::filesystem::path& run);
  void write(const std::filesystem::path& run) const;

  /// The addresses that this host should try.
  std::vector<std::string> routes() const;
};

/// An entry of `RUN/targets.json`. It names a path that only this run serves, so that Prometheus
/// does not take a later job on the same port for it.
Message list_as_target(HttpServer& server, const std::filesystem::path& run);

/// Adds a line to `RUN/events.jsonl`, and ignores a failure to write it.
void log_event(const std::filesystem::path& run, const std::string& kind, int64_t step,
               const std::string& text);

}  // namespace tbe
