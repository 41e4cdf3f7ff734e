// GPU memory between ranks that each have a process of their own.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "kernels/device.h"
#include "runtime/comm/forwarding.h"
#include "runtime/comm/peers.h"

namespace tbe {

/// Why NCCL cannot be used in this process, or "".
std::string nccl_problem();

/// A program sets this if it uses one communicator at a time, and no other code in it uses NCCL.
/// Its exchanges then need no order with those of other communicators.
inline bool is_only_user_of_nccl = false;

/// The arguments of one all-to-all.
struct AllToAll {
  const void* send = nullptr;
  std::span<const Extent> to{};
  void* receive = nullptr;
  std::span<const Extent> from{};
};

struct NcclOptions {
  double timeout_seconds = 300;
  /// Sends a rank's own extent too, so that one GPU is enough to try sends and receives.
  bool to_self = false;
};

/// A watchdog thread aborts it if queued calls fail or stall while nobody polls. That lets the
/// streams go on, with receive buffers that were never filled.
class NcclCommunicator : public ForwardingCommunicator {
 public:
  using ForwardingCommunicator::ForwardingCommunicator;
  virtual std::string version() const = 0;
  /// Why each call has the GPU to itself and makes the host wait, or "".
  virtual std::string why_serialized() const = 0;

  /// The next all-to-all is only made together with the one after it. Its extents must last.
  virtual void hold_next_all_to_all() = 0;

  /// Throws CommunicationError after an abort. It costs no call of NCCL or of the peers.
  virtual void check_not_aborted() = 0;
  /// Queues work on Stream::kCompute that sets `values` to NaN if an abort has come before it.
  virtual void invalidate_after_abort(std::span<float> values) = 0;
};

/// Collective. The peers carry its start-up and its failures, and with the device must outlive it.
std::shared_ptr<NcclCommunicator> nccl_communicator(Peers& peers, Device& device,
                                                    const NcclOptions& options);

}  // namespace tbe
