#include "runtime/metering/telemetry.h"

#include <array>
#include <atomic>

#include "monitoring/families.h"
#include "runtime/comm/forwarding.h"

namespace tbe {
namespace {

class MeteredCommunicator final : public ForwardingCommunicator {
 public:
  MeteredCommunicator(std::shared_ptr<Communicator> inner, Registry& registry, PhaseTimer* timer)
      : ForwardingCommunicator(std::move(inner)),
        timer_(timer),
        sent_(registry.series(families::kBytes, {{"direction", "sent"}})),
        received_(registry.series(families::kBytes, {{"direction", "received"}})),
        wait_(registry.series(families::kPeerWait)) {}

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream stream) override {
    meter(stream, foreign_bytes(to), foreign_bytes(from),
          [&] { inner_->all_to_all(send, to, receive, from, stream); });
  }

  void all_reduce(std::span<float> values, Stream stream) override {
    meter(stream, ring_bytes(values), ring_bytes(values),
          [&] { inner_->all_reduce(values, stream); });
  }

  void start_all_to_all(const void* send, std::span<const Extent> to, void* receive,
                        std::span<const Extent> from, Stream stream) override {
    meter(stream, foreign_bytes(to), foreign_bytes(from),
          [&] { inner_->start_all_to_all(send, to, receive, from, stream); });
    started_[static_cast<size_t>(stream)] = true;
  }

  void start_all_reduce(std::span<float> values, Stream stream) override {
    meter(stream, ring_bytes(values), ring_bytes(values),
          [&] { inner_->start_all_reduce(values, stream); });
    started_[static_cast<size_t>(stream)] = true;
  }

  // Of a started call, only what the caller's work did not hide counts as a wait.
  void finish(Stream stream) override {
    if (started_[static_cast<size_t>(stream)].exchange(false))
      meter(stream, 0, 0, [&] { inner_->finish(stream); });
  }

 private:
  size_t ring_bytes(std::span<float> values) const {
    return 2 * values.size_bytes() * (size() - 1) / size();
  }

  size_t foreign_bytes(std::span<const Extent> extents) const {
    size_t bytes = 0;
    for (const Extent& extent : extents) bytes += extent.size;
    return bytes - extents[rank()].size;
  }

  template <class Call>
  void meter(Stream stream, size_t sent, size_t received, const Call& call) {
    if (size() == 1) {
      call();
      return;
    }
    if (timer_ != nullptr) {
      timer_->time(Phase::kPeerWait, stream, call);
    } else {
      const auto begin = PhaseTimer::Clock::now();
      call();
      wait_.Increment(std::chrono::duration<double>(PhaseTimer::Clock::now() - begin).count());
    }
    sent_.Increment(static_cast<double>(sent));
    received_.Increment(static_cast<double>(received));
  }

  PhaseTimer* timer_;
  Counter& sent_;
  Counter& received_;
  Counter& wait_;
  /// It is indexed by Stream.
  std::array<std::atomic<bool>, 4> started_{};
};

}  // namespace

std::shared_ptr<Communicator> metered(std::shared_ptr<Communicator> inner, Registry& registry,
                                      PhaseTimer* timer) {
  return std::make_shared<MeteredCommunicator>(std::move(inner), registry, timer);
}

}  // namespace tbe
