// Lines of text over TCP, on a thread of its own. It is the only code that sees Boost.Asio.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace tbe {

/// Its methods may be called from any thread, and return at once.
class Wire {
 public:
  using Peer = int64_t;

  /// Of a peer that has come in and is not yet trusted: its time, its line's length, and how many
  /// there may be before the oldest goes.
  static constexpr double kUntrustedSeconds = 5;
  static constexpr size_t kUntrustedBytes = 64 << 10;
  static constexpr size_t kMostUntrusted = 128;

  /// They run on the wire's thread. If `on_line` throws, the peer is dropped.
  struct Handlers {
    std::function<void(Peer, const std::string&)> on_line;
    /// It has gone, has broken a limit, or could not be reached. Not after `close`.
    std::function<void(Peer)> on_loss;
    /// Gets the time since the last call, less any for which this process was suspended.
    std::function<void(double seconds)> on_tick = [](double) {};
  };

  Wire(Handlers handlers, double tick_seconds);
  /// Calls no more handlers, and gives what has been sent a second to leave.
  ~Wire();

  /// Before `start`. Returns the port that the system chose. Throws ConfigError.
  int listen(const std::string& address);
  void start();

  /// Tries the addresses in turn, for two seconds each. Lines may be sent at once.
  Peer connect(const std::vector<std::string>& addresses, int port);
  void send(Peer peer, const std::string& line);
  /// Only for `on_line` to call.
  void trust(Peer peer);
  /// After what has been sent.
  void close(Peer peer);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tbe
