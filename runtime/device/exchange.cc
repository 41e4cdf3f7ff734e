#include "runtime/device/exchange.h"

#include "base/poll.h"
#include "kernels/buffer.h"
#include "runtime/comm/forwarding.h"
#include "runtime/metering/telemetry.h"

namespace tbe {
namespace {

// Moves a GPU's memory through the host's communicator.
class StagedCommunicator final : public ForwardingCommunicator {
 public:
  StagedCommunicator(std::shared_ptr<Communicator> host, Device& device)
      : ForwardingCommunicator(std::move(host)),
        device_(device),
        staging_(device, 0, Memory::kStaging),
        to_(size()),
        from_(size()) {}

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream stream) override {
    size_t used = 0;
    for (int peer = 0; peer < size(); ++peer) {
      to_[peer] = {used, peer == rank() ? 0 : to[peer].size};
      from_[peer] = {used + to_[peer].size, peer == rank() ? 0 : from[peer].size};
      used += to_[peer].size + from_[peer].size;
    }
    char* staging = staging_.reserve(used);
    for (int peer = 0; peer < size(); ++peer) {
      device_.copy(staging + to_[peer].offset, static_cast<const char*>(send) + to[peer].offset,
                   to_[peer].size, stream);
    }
    device_.wait(stream);
    inner_->all_to_all(staging, to_, staging, from_, stream);
    for (int peer = 0; peer < size(); ++peer) {
      device_.copy(static_cast<char*>(receive) + from[peer].offset, staging + from_[peer].offset,
                   from_[peer].size, stream);
    }
    device_.wait(stream);
  }

  void all_reduce(std::span<float> values, Stream stream) override {
    auto* staging = reinterpret_cast<float*>(staging_.reserve(values.size_bytes()));
    device_.copy(staging, values.data(), values.size_bytes(), stream);
    device_.wait(stream);
    inner_->all_reduce({staging, values.size()}, stream);
    device_.copy(values.data(), staging, values.size_bytes(), stream);
    device_.wait(stream);
  }

 private:
  Device& device_;
  Buffer<char> staging_;
  std::vector<Extent> to_;
  std::vector<Extent> from_;
};

}  // namespace

Exchange::Exchange(Peers& peers, Hardware& hardware, Registry& metrics, PhaseTimer& timer,
                   double timeout_seconds)
    : device_(*hardware.device),
      timeout_seconds_(timeout_seconds),
      communicator_(peers.communicator()) {
  if (!hardware.no_nccl.empty()) {
    communicator_ = std::make_shared<StagedCommunicator>(communicator_, device_);
    hardware.warnings.push_back("the ranks exchange through host memory, which is slow: " +
                                hardware.no_nccl);
  } else if (device_.gpu() >= 0 && peers.size() > 1) {
    nccl_ = nccl_communicator(peers, device_, {.timeout_seconds = timeout_seconds});
    communicator_ = metered(nccl_, metrics, &timer);
    hardware.description += " over NCCL " + nccl_->version();
    if (const std::string reason = nccl_->why_serialized(); !reason.empty()) {
      hardware.warnings.push_back(
          "each exchange waits for all other work on the GPU, which is slower but keeps it in "
          "order with other users of NCCL: " +
          reason);
    }
  }
  device_.set_guard(this);
}

// Tickets may keep the device for longer. By then nothing on it waits for a peer.
Exchange::~Exchange() {
  quiesce();
  device_.set_guard(nullptr);
}

void Exchange::all_to_all(ExchangeMode mode, const AllToAll& call, Stream stream,
                          const std::optional<AllToAll>& rider) const {
  if (rider) {
    if (nccl_) nccl_->hold_next_all_to_all();
    all_to_all(mode, *rider, stream);
  }
  const auto& [send, to, receive, from] = call;
  mode == ExchangeMode::kOverlapped
      ? communicator_->start_all_to_all(send, to, receive, from, stream)
      : communicator_->all_to_all(send, to, receive, from, stream);
}

void Exchange::all_reduce(ExchangeMode mode, std::span<float> values) const {
  mode == ExchangeMode::kOverlapped ? communicator_->start_all_reduce(values, Stream::kCompute)
                                    : communicator_->all_reduce(values, Stream::kCompute);
}

void Exchange::await(Event& event) {
  const bool in_time = poll_until(timeout_seconds_, [&] {
    if (event.passed()) return true;
    communicator_->check();
    return false;
  });
  if (in_time) return check_not_aborted();
  const std::string reason = gpu_timeout_reason(timeout_seconds_, communicator_->size() > 1);
  communicator_->abort(reason);
  throw CommunicationError(abort_message(communicator_->rank(), reason));
}

void Exchange::drain() {
  for (const Stream stream : {Stream::kPrepare, Stream::kCompute}) {
    finish(stream);
    device_.wait(stream);
  }
}

}  // namespace tbe
