// Sends and receives lines of text over TCP, on its own thread. It hides Boost.Asio from its users.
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

  /// Limits on incoming peers that are not yet trusted: how long one may stay, the length of its
  /// line, and how many there may be before the oldest is dropped.
  static constexpr double kUntrustedSeconds = 5;
  static constexpr size_t kUntrustedBytes = 64 << 10;
  static constexpr size_t kMostUntrusted = 128;

  /// The handlers run on the wire's thread. If `on_line` throws, the peer is dropped.
  struct Handlers {
    std::function<void(Peer, const std::string&)> on_line;
    /// Called when a peer has gone, has broken a limit or is unreachable, but not after `close`.
    std::function<void(Peer)> on_loss;
    /// Gets the time since the last call, less any time for which this process was suspended.
    std::function<void(double seconds)> on_tick = [](double) {};
  };

  Wire(Handlers handlers, double tick_seconds);
  /// Stops calling the handlers, and waits up to a second for queued lines to be sent.
  ~Wire();

  /// Call this before `start`. Returns the port that the system chose. Throws ConfigError.
  int listen(const std::string& address);
  void start();

  /// Tries the addresses in turn, for two seconds each. Lines may be sent at once.
  Peer connect(const std::vector<std::string>& addresses, int port);
  void send(Peer peer, const std::string& line);
  /// Lifts the limits on an untrusted peer. Only `on_line` may call this.
  void trust(Peer peer);
  /// Closes the connection once the queued lines have been sent.
  void close(Peer peer);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tbe
