// The communicator is of NCCL's non-blocking kind, the only one whose start-up and whose first
// contact with a peer can be given up. Its calls may return before their work is on the stream.

#include "runtime/comm/nccl_communicator.h"

#include <fmt/format.h>
#include <nccl.h>

#include "base/poll.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/library.h"

namespace tbe {
namespace {

// NOLINTBEGIN(readability-identifier-naming): the names are NCCL's.
struct Nccl {
  std::string file = fmt::format("libnccl.so.{}", NCCL_MAJOR);
  TBE_LOADED_FUNCTION(file, ncclAllReduce);
  TBE_LOADED_FUNCTION(file, ncclCommAbort);
  TBE_LOADED_FUNCTION(file, ncclCommDestroy);
  TBE_LOADED_FUNCTION(file, ncclCommFinalize);
  TBE_LOADED_FUNCTION(file, ncclCommGetAsyncError);
  TBE_LOADED_FUNCTION(file, ncclCommInitRankConfig);
  TBE_LOADED_FUNCTION(file, ncclGetErrorString);
  TBE_LOADED_FUNCTION(file, ncclGetUniqueId);
  TBE_LOADED_FUNCTION(file, ncclGroupEnd);
  TBE_LOADED_FUNCTION(file, ncclGroupStart);
  TBE_LOADED_FUNCTION(file, ncclRecv);
  TBE_LOADED_FUNCTION(file, ncclSend);
};
// NOLINTEND(readability-identifier-naming)

bool is_error(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Peers& peers, cuda::CudaBackend& backend, const NcclOptions& options)
      : host_(*peers.communicator()),
        backend_(backend),
        options_(options),
        latest_(backend.make_event()),
        handover_(backend.make_event()) {
    const cuda::Queue queue = backend.queue();
    ncclUniqueId id{};
    peers.agree("start-up", [&] {
      const ncclResult_t result = rank() == 0 ? nccl_.ncclGetUniqueId(&id) : ncclSuccess;
      if (is_error(result)) throw SystemError(explain(result));
    });
    peers.gather({id.internal, sizeof(id)}).front().copy(id.internal, sizeof(id));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    await(nccl_.ncclCommInitRankConfig(&comm_, size(), id, rank(), &config));
  }

  // Aborting at once could drop data that a slower peer has yet to receive. But after an error the
  // peers may never come, and are waiting to hear of it.
  ~NcclCommunicator() override {
    if (comm_ == nullptr) return;
    const cuda::Queue queue = backend_.queue();
    ncclResult_t result = nccl_.ncclCommFinalize(comm_);
    poll_until(std::uncaught_exceptions() > 0 ? 1 : options_.timeout_seconds, [&] {
      return result != ncclInProgress || is_error(nccl_.ncclCommGetAsyncError(comm_, &result));
    });
    result == ncclSuccess ? nccl_.ncclCommDestroy(comm_) : nccl_.ncclCommAbort(comm_);
  }

  int rank() const override { return host_.rank(); }
  int size() const override { return host_.size(); }
  void set_timeout(double seconds) override { options_.timeout_seconds = seconds; }

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream stream) override {
    in_turn(stream, [&](cudaStream_t queue) {
      ncclResult_t result = nccl_.ncclGroupStart();
      for (int peer = 0; peer < size(); ++peer) {
        if (peer == rank() && !options_.to_self) continue;
        if (to[peer].size > 0 && !is_error(result)) {
          result = nccl_.ncclSend(static_cast<const char*>(send) + to[peer].offset, to[peer].size,
                                  ncclChar, peer, comm_, queue);
        }
        if (from[peer].size > 0 && !is_error(result)) {
          result = nccl_.ncclRecv(static_cast<char*>(receive) + from[peer].offset, from[peer].size,
                                  ncclChar, peer, comm_, queue);
        }
      }
      const ncclResult_t ended = nccl_.ncclGroupEnd();
      return is_error(result) ? result : ended;
    });
  }

  void all_reduce(std::span<float> values, Stream stream) override {
    in_turn(stream, [&](cudaStream_t queue) {
      return nccl_.ncclAllReduce(values.data(), values.data(), values.size(), ncclFloat, ncclSum,
                                 comm_, queue);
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
      order(Stream::kExchange, stream);
  }

  void check() override { state(); }

  void abort(const std::string& reason) noexcept override {
    host_.abort(reason);
    give_up(fmt::format("rank {} failed: {}", rank(), reason));
  }

 private:
  // Stream::kPrepare already runs beside the step.
  Stream beside(Stream stream) {
    if (stream != Stream::kCompute) return stream;
    order(stream, Stream::kExchange);
    started_ = true;
    return Stream::kExchange;
  }

  void order(Stream first, Stream then) {
    handover_->record(first);
    handover_->hold(then);
  }

  // NCCL's kernels wait for their peers, so all ranks must run them in one order, whatever their
  // streams.
  template <class Call>
  void in_turn(Stream stream, const Call& call) {
    if (comm_ == nullptr) throw CommunicationError(failure_);
    const cuda::Queue queue = backend_.queue(stream);
    latest_->hold(stream);
    await(call(queue.stream));
    latest_->record(stream);
  }

  void await(ncclResult_t result) {
    if (is_error(result)) fail(explain(result));
    if (result == ncclSuccess ||
        poll_until(options_.timeout_seconds, [this] { return state() == ncclSuccess; }))
      return;
    fail(is_interrupted()
             ? "it was interrupted"
             : fmt::format("NCCL did not reach its peers within {} s", options_.timeout_seconds));
  }

  ncclResult_t state() {
    if (comm_ == nullptr) throw CommunicationError(failure_);
    try {
      host_.check();
    } catch (const CommunicationError& error) {
      give_up(error.what());
      throw;
    }
    ncclResult_t pending = ncclSuccess;
    const ncclResult_t asked = nccl_.ncclCommGetAsyncError(comm_, &pending);
    if (is_error(asked) || is_error(pending)) fail(explain(is_error(asked) ? asked : pending));
    return pending;
  }

  std::string explain(ncclResult_t result) const {
    return fmt::format("NCCL reports \"{}\"; NCCL_DEBUG=WARN shows more",
                       nccl_.ncclGetErrorString(result));
  }

  [[noreturn]] void fail(const std::string& reason) {
    abort(reason);
    throw CommunicationError(failure_);
  }

  // Ends the kernels that still wait, which frees the streams.
  void give_up(const std::string& message) noexcept {
    if (failure_.empty()) failure_ = message;
    const cuda::Queue queue = backend_.queue();
    if (comm_ != nullptr) nccl_.ncclCommAbort(std::exchange(comm_, nullptr));
  }

  Nccl nccl_;
  Communicator& host_;
  cuda::CudaBackend& backend_;
  NcclOptions options_;
  std::unique_ptr<Event> latest_;
  std::unique_ptr<Event> handover_;
  bool started_ = false;
  ncclComm_t comm_ = nullptr;
  std::string failure_;
};

}  // namespace

std::string nccl_problem() {
  try {
    const Nccl loaded;
    return "";
  } catch (const SystemError& error) {
    return error.what();
  }
}

std::shared_ptr<Communicator> nccl_communicator(Peers& peers, Backend& backend,
                                                const NcclOptions& options) {
  return std::make_shared<NcclCommunicator>(peers, dynamic_cast<cuda::CudaBackend&>(backend),
                                            options);
}

}  // namespace tbe
