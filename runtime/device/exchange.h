// Moves device memory between the ranks, and puts a deadline on every wait for the device.
#pragma once

#include <optional>

#include "kernels/device.h"
#include "runtime/comm/nccl_communicator.h"
#include "runtime/device/hardware.h"
#include "runtime/metering/phase_timer.h"

namespace tbe {

/// Whether the caller has other work to do while an exchange goes on. An overlapped exchange must
/// be followed by `finish`, and a blocking one may be.
enum class ExchangeMode { kBlocking, kOverlapped };

class Exchange final : public WaitGuard {
 public:
  /// Collective. GPUs use NCCL if they can, and it adds to `hardware` what it has chosen.
  Exchange(Peers& peers, Hardware& hardware, Registry& metrics, PhaseTimer& timer,
           double timeout_seconds);
  Exchange(const Exchange&) = delete;
  ~Exchange() override;

  Communicator& communicator() const { return *communicator_; }
  double timeout_seconds() const { return timeout_seconds_; }
  bool uses_nccl() const { return nccl_ != nullptr; }

  /// A `rider` is a second all-to-all, which NCCL makes in the same call.
  void all_to_all(ExchangeMode mode, const AllToAll& call, Stream stream = Stream::kCompute,
                  const std::optional<AllToAll>& rider = {}) const;
  void all_reduce(ExchangeMode mode, std::span<float> values) const;
  void finish(Stream stream = Stream::kCompute) const { communicator_->finish(stream); }

  /// If a peer fails or the deadline passes, these two abort the exchange and throw.
  void await(Event& event) override;
  void drain() override;

  /// NCCL may be aborted between calls, and queued work then runs on without the peers' data. The
  /// first of these throws if that has happened. The second turns a result of such work into NaN.
  void check_not_aborted() const {
    if (nccl_) nccl_->check_not_aborted();
  }
  void invalidate_after_abort(std::span<float> values) const {
    if (nccl_) nccl_->invalidate_after_abort(values);
  }

 private:
  Device& device_;
  double timeout_seconds_;
  std::shared_ptr<NcclCommunicator> nccl_;
  std::shared_ptr<Communicator> communicator_;
};

}  // namespace tbe
