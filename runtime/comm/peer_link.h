// What joins this rank to one peer.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "runtime/comm/ring.h"

namespace tbe {

/// One direction of a link. Its data goes through the ring if it has one, and otherwise through the
/// socket. Against that direction, the socket carries the *note* of a rank that gives up, which so
/// never waits behind data.
struct Channel {
  Descriptor socket;
  std::optional<Ring> ring;
};

/// No call waits.
class PeerLink {
 public:
  Channel out;
  Channel in;

  /// These return how many bytes they have moved. `more` says that other bytes follow at once.
  size_t send(std::span<const char> bytes, bool more);
  size_t receive(std::span<char> bytes);
  /// Whether the peer is gone, and `receive` has given all that it ever will. Ask this only after
  /// a `receive` that came after `listen`.
  bool is_drained() const { return has_ended_ && (in.ring || in_has_ended_); }

  void tell(const std::string& note) const;
  /// Returns the peer's note, or "". It may run beside the other calls, on one thread at a time.
  std::string listen();
  /// Whether `listen` has found that the peer is gone.
  bool has_ended() const { return has_ended_; }

 private:
  std::string heard_;
  std::atomic<bool> has_ended_ = false;
  bool in_has_ended_ = false;
};

}  // namespace tbe
