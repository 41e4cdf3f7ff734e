// The files by which a running job holds its folder, is found, and tells what befell it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "job/control/messages.h"
#include "monitoring/http_server.h"

namespace tbe {

std::string host_name();
/// That of its folder.
std::string name_of_run(const std::filesystem::path& run);

/// `RUN/lock`. The kernel releases it when the process ends, however that happens.
class RunLock {
 public:
  /// Makes the folder. Throws InputError if it is of no use, or if another job holds it.
  explicit RunLock(const std::filesystem::path& run);
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock() { release(); }

  /// Also deletes the contact.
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
  /// Tells the ranks of this start of the job from those of any other.
  std::string job{};
  std::string host{};
  /// An address, or 0.0.0.0 for all.
  std::string listens_on{};
  /// For other hosts.
  std::vector<std::string> addresses{};
  int port = 0;
  std::string token{};

  /// Of this host and a new token.
  static Contact make(const std::string& listens_on, int port);
  /// None if it is missing or garbled.
  static std::optional<Contact> read(const std::filesystem::path& run);
  void write(const std::filesystem::path& run) const;

  /// What to try from here.
  std::vector<std::string> routes() const;
};

/// An entry of `RUN/targets.json`. It names a path that only this run serves, so that Prometheus
/// does not take a later job on the same port for it.
Message list_as_target(HttpServer& server, const std::filesystem::path& run);

/// Adds a line to `RUN/events.jsonl`, if the disk takes it.
void log_event(const std::filesystem::path& run, const std::string& kind, int64_t step,
               const std::string& text);

}  // namespace tbe
