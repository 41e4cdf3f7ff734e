// Ranks that are threads of one process, and copy straight out of each other's buffers.

#include <fmt/format.h>

#include <condition_variable>
#include <cstring>
#include <mutex>

#include "base/poll.h"
#include "runtime/comm/host_communicator.h"

namespace tbe {
namespace {

struct Offer {
  const char* data = nullptr;
  std::span<const Extent> extents;
  /// The last round that this rank has entered, and the last that it has finished copying in.
  int64_t entered = 0;
  int64_t copied = 0;
};

struct Meeting {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Offer> offers;
  std::string failure;

  void fail(const std::string& message) {
    if (failure.empty()) failure = message;
    changed.notify_all();
  }

  bool all_reached(int64_t Offer::* stage, int64_t round) const {
    return std::ranges::all_of(offers, [&](const Offer& offer) { return offer.*stage >= round; });
  }
};

class InProcessCommunicator final : public HostCommunicator {
 public:
  InProcessCommunicator(int rank, const std::shared_ptr<Meeting>& meeting)
      : HostCommunicator(rank, static_cast<int>(meeting->offers.size())), meeting_(meeting) {}

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream /*stream*/) override {
    if (size() == 1) return;
    Meeting& meeting = *meeting_;
    const int64_t round = enter(send, to);
    int mismatch = -1;
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      const Offer& offer = meeting.offers[peer];
      const Extent sent = offer.extents[rank()];
      if (sent.size != from[peer].size) {
        mismatch = peer;
      } else if (sent.size > 0) {
        std::memcpy(static_cast<char*>(receive) + from[peer].offset, offer.data + sent.offset,
                    sent.size);
      }
    }
    // All ranks are inside this call and only copying, so this wait ends. Leaving early, even on
    // a failure, could free a buffer that a peer still reads.
    std::unique_lock lock(meeting.mutex);
    meeting.offers[rank()].copied = round;
    if (mismatch >= 0) meeting.fail(mismatch_message(mismatch));
    meeting.changed.notify_all();
    meeting.changed.wait(lock, [&] { return meeting.all_reached(&Offer::copied, round); });
    if (mismatch >= 0) throw CommunicationError(meeting.failure);
  }

  std::string failure() override {
    const std::scoped_lock lock(meeting_->mutex);
    return meeting_->failure;
  }

  void abort(const std::string& reason) noexcept override {
    const std::scoped_lock lock(meeting_->mutex);
    meeting_->fail(abort_message(rank(), reason));
  }

 private:
  // Either all ranks get past this in a round, or none does.
  int64_t enter(const void* send, std::span<const Extent> to) {
    Meeting& meeting = *meeting_;
    std::unique_lock lock(meeting.mutex);
    if (!meeting.failure.empty()) throw CommunicationError(meeting.failure);
    Offer& own = meeting.offers[rank()];
    own.data = static_cast<const char*>(send);
    own.extents = to;
    const int64_t round = ++own.entered;
    meeting.changed.notify_all();
    lock.unlock();
    std::vector<int> late;
    const bool decided = block_until(timeout_seconds(), [&](auto time) {
      std::unique_lock waiting(meeting.mutex);
      const bool over = meeting.changed.wait_until(waiting, time, [&] {
        return !meeting.failure.empty() || meeting.all_reached(&Offer::entered, round);
      });
      late.clear();
      for (int peer = 0; !over && peer < size(); ++peer) {
        if (meeting.offers[peer].entered < round) late.push_back(peer);
      }
      return over;
    });
    // Asking about an interrupt may wait for a lock of the caller's, so the mutex is not held.
    const std::string reason = decided ? "" : timeout_message(rank(), timeout_seconds(), late);
    lock.lock();
    if (meeting.all_reached(&Offer::entered, round)) return round;
    meeting.fail(reason);
    throw CommunicationError(meeting.failure);
  }

  std::shared_ptr<Meeting> meeting_;
};

}  // namespace

std::vector<std::shared_ptr<Communicator>> in_process_communicators(int size) {
  if (size < 1) throw ConfigError(fmt::format("a job needs at least one rank, not {}", size));
  const auto meeting = std::make_shared<Meeting>();
  meeting->offers.resize(size);
  std::vector<std::shared_ptr<Communicator>> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks.push_back(overlapping(std::make_shared<InProcessCommunicator>(rank, meeting)));
  }
  return ranks;
}

}  // namespace tbe
