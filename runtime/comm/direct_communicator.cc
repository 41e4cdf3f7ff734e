// Ranks that are linked to each other directly. The calling thread moves all bytes itself.

#include <fmt/format.h>
#include <poll.h>

#include <mutex>

#include "base/poll.h"
#include "runtime/comm/host_communicator.h"
#include "runtime/comm/meeting.h"
#include "runtime/comm/rank_environment.h"

namespace tbe {
namespace {

// While it waits for data, a rank listens this often for notes and for peers that are gone.
constexpr double kListeningSeconds = 0.001;

// A message travels behind its size. One that is empty does not travel.
template <class Byte>
struct Message {
  uint64_t size = 0;
  /// What is still to travel, of the size and of the rest.
  std::span<Byte> head;
  std::span<Byte> body;

  void start(Byte* base, Extent extent) {
    size = extent.size;
    head = {reinterpret_cast<Byte*>(&size), size == 0 ? 0 : sizeof(size)};
    body = {size == 0 ? nullptr : base + extent.offset, extent.size};
  }
  bool is_done() const { return body.empty(); }
  std::span<Byte>& next() { return head.empty() ? body : head; }
  bool advance(size_t bytes) {
    next() = next().subspan(bytes);
    return bytes > 0;
  }
};

class DirectCommunicator final : public HostCommunicator {
 public:
  explicit DirectCommunicator(const Rendezvous& rendezvous)
      : HostCommunicator(rendezvous.rank, rendezvous.size),
        links_(meet(rendezvous)),
        outgoing_(size()),
        incoming_(size()) {
    open_.reserve(size());
    for (const PeerLink& link : links_) sockets_.push_back({link.out.socket.number(), POLLIN, 0});
  }

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream /*stream*/) override {
    if (has_failed_) check();
    // Each rank starts with another peer, so that they do not all crowd one.
    for (int distance = 1; distance < size(); ++distance) {
      const int peer = open_.emplace_back((rank() + distance) % size());
      outgoing_[peer].start(static_cast<const char*>(send), to[peer]);
      incoming_[peer].start(static_cast<char*>(receive), from[peer]);
    }
    auto next_listening = deadline_in(kListeningSeconds);
    const bool in_time = poll_until(timeout_seconds(), [&] {
      move_all();
      if (!open_.empty() && std::chrono::steady_clock::now() > next_listening) {
        check_open_links();
        next_listening = deadline_in(kListeningSeconds);
      }
      return open_.empty();
    });
    std::ranges::sort(open_);
    if (!in_time) fail(timeout_message(rank(), timeout_seconds(), open_));
  }

  // A GPU that waits for a dead peer can only say that it has waited, so the peer is named here.
  void abort(const std::string& reason) noexcept override {
    if (!failure().empty()) return;
    const auto gone = std::ranges::find_if(links_, &PeerLink::has_ended);
    const std::scoped_lock lock(mutex_);
    give_up(abort_message(rank(), reason) +
            (gone == links_.end() ? "" : fmt::format(" (rank {} is gone)", gone - links_.begin())));
  }

  std::string failure() override {
    const std::scoped_lock lock(mutex_);
    if (has_failed_ || poll(sockets_.data(), sockets_.size(), 0) <= 0) return failure_;
    for (int peer = 0; peer < size(); ++peer) {
      if (sockets_[peer].revents == 0) continue;
      if (const std::string note = links_[peer].listen(); !note.empty()) give_up(note);
      if (links_[peer].has_ended()) sockets_[peer].fd = -1;
    }
    return failure_;
  }

 private:
  // Moves what can be moved without waiting.
  void move_all() {
    for (bool moved = true; moved;) {
      moved = false;
      for (const int peer : open_) moved = move_some(peer) || moved;
      std::erase_if(
          open_, [&](int peer) { return outgoing_[peer].is_done() && incoming_[peer].is_done(); });
    }
  }

  bool move_some(int peer) {
    Message<const char>& out = outgoing_[peer];
    Message<char>& in = incoming_[peer];
    const bool sent =
        !out.is_done() && out.advance(links_[peer].send(out.next(), !out.head.empty()));
    if (in.is_done()) return sent;
    const bool awaits_size = !in.head.empty();
    const bool received = in.advance(links_[peer].receive(in.next()));
    if (awaits_size && in.head.empty() && in.size != in.body.size()) fail(mismatch_message(peer));
    return sent || received;
  }

  // A peer may end once it has sent its last bytes, so those are read before it counts as lost.
  void check_open_links() {
    check();
    std::vector<int> gone;
    std::ranges::copy_if(open_, std::back_inserter(gone),
                         [&](int peer) { return links_[peer].has_ended(); });
    move_all();
    for (const int peer : gone) {
      if (outgoing_[peer].is_done() && (incoming_[peer].is_done() || !links_[peer].is_drained()))
        continue;
      fail(fmt::format("rank {} lost rank {}, which has ended or closed its tables", rank(), peer));
    }
  }

  [[noreturn]] void fail(const std::string& message) {
    const std::scoped_lock lock(mutex_);
    give_up(message);
    throw CommunicationError(failure_);
  }

  // The first failure counts. A rank passes it on, so that no peer blames this one for leaving.
  void give_up(const std::string& message) {
    if (has_failed_.exchange(true)) return;
    failure_ = message;
    for (const PeerLink& link : links_) link.tell(message);
  }

  /// These are by rank.
  std::vector<PeerLink> links_;
  std::vector<Message<const char>> outgoing_;
  std::vector<Message<char>> incoming_;
  /// The peers with which this call is not done.
  std::vector<int> open_;

  std::mutex mutex_;
  std::vector<pollfd> sockets_;
  std::string failure_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace

std::shared_ptr<Communicator> direct_communicator(const Rendezvous& rendezvous) {
  check_rank(rendezvous.rank, rendezvous.size);
  if (!rendezvous.all_gather) throw ConfigError("a rendezvous needs an all-gather");
  if (rendezvous.size > 1) claim_rank();
  return overlapping(std::make_shared<DirectCommunicator>(rendezvous));
}

}  // namespace tbe
