#include "runtime/comm/nccl_communicator.h"

#include "kernels/cuda/kernels.h"
#include "runtime/comm/nccl_session.h"

namespace tbe {
namespace {

class NcclCollectives final : public NcclCommunicator {
 public:
  NcclCollectives(Peers& peers, cuda::CudaDevice& device, const NcclOptions& options)
      : NcclCommunicator(peers.communicator()),
        device_(device),
        to_self_(options.to_self),
        session_(peers, device, options.timeout_seconds),
        nccl_(session_.library()),
        why_serialized_(is_only_user_of_nccl ? "" : nccl_.why_no_launch_order()) {}

  void set_timeout(double seconds) override { session_.set_timeout(seconds); }
  std::string version() const override { return nccl_.version(); }
  std::string why_serialized() const override { return why_serialized_; }

  void hold_next_all_to_all() override { holds_next_ = true; }

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream stream) override {
    const AllToAll own{send, to, receive, from};
    if (std::exchange(holds_next_, false)) {
      held_ = own;
      return;
    }
    launch(stream, [&, held = std::exchange(held_, {})](ncclComm_t comm, cudaStream_t queue) {
      ncclResult_t result = nccl_.ncclGroupStart();
      for (const AllToAll& each : {held, own}) {
        const auto* source = static_cast<const char*>(each.send);
        auto* target = static_cast<char*>(each.receive);
        for (int peer = 0; peer < std::ssize(each.to); ++peer) {
          if (peer == rank() && !to_self_) continue;
          if (const auto [offset, bytes] = each.to[peer]; bytes > 0 && !is_error(result))
            result = nccl_.ncclSend(source + offset, bytes, ncclChar, peer, comm, queue);
          if (const auto [offset, bytes] = each.from[peer]; bytes > 0 && !is_error(result))
            result = nccl_.ncclRecv(target + offset, bytes, ncclChar, peer, comm, queue);
        }
      }
      const ncclResult_t ended = nccl_.ncclGroupEnd();
      return is_error(result) ? result : ended;
    });
  }

  void all_reduce(std::span<float> values, Stream stream) override {
    launch(stream, [&](ncclComm_t comm, cudaStream_t queue) {
      return nccl_.ncclAllReduce(values.data(), values.data(), values.size(), ncclFloat, ncclSum,
                                 comm, queue);
    });
  }

  void start_all_to_all(const void* send, std::span<const Extent> to, void* receive,
                        std::span<const Extent> from, Stream stream) override {
    all_to_all(send, to, receive, from, beside(stream));
  }

  void start_all_reduce(std::span<float> values, Stream stream) override {
    all_reduce(values, beside(stream));
  }

  void finish(Stream stream) override {
    if (stream == Stream::kCompute && std::exchange(started_, false))
      device_.order(Stream::kExchange, stream);
  }

  void check() override { session_.poll(); }
  void abort(const std::string& reason) noexcept override { session_.abort(reason); }

  void check_not_aborted() override {
    if (session_.is_aborted()) check();
  }

  void invalidate_after_abort(std::span<float> values) override {
    cuda::fill_with_nan_if(device_.queue(), session_.abort_flag(), values.data(),
                           std::ssize(values));
  }

 private:
  // Stream::kPrepare already runs beside the step.
  Stream beside(Stream stream) {
    if (stream != Stream::kCompute) return stream;
    device_.order(stream, Stream::kExchange);
    started_ = true;
    return Stream::kExchange;
  }

  // Two communicators deadlock if GPUs start their kernels in different orders. Where NCCL does not
  // prevent that, only the host can, since the streams of the other communicators are unknown here.
  template <class Call>
  void launch(Stream stream, const Call& call) {
    if (!why_serialized_.empty()) session_.wait_for_gpu();
    session_.enqueue(stream, call);
    if (!why_serialized_.empty()) session_.wait_for_calls();
  }

  cuda::CudaDevice& device_;
  bool to_self_;
  bool started_ = false;
  bool holds_next_ = false;
  AllToAll held_;
  NcclSession session_;
  const NcclLibrary& nccl_;
  std::string why_serialized_;
};

}  // namespace

std::shared_ptr<NcclCommunicator> nccl_communicator(Peers& peers, Device& device,
                                                    const NcclOptions& options) {
  return std::make_shared<NcclCollectives>(peers, dynamic_cast<cuda::CudaDevice&>(device), options);
}

}  // namespace tbe
