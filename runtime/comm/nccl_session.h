// One rank's NCCL communicator from its start to its end, with a deadline on every wait.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "kernels/cuda/device.h"
#include "runtime/comm/nccl_library.h"
#include "runtime/comm/peers.h"

namespace tbe {

/// The communicator is of NCCL's non-blocking kind, the only one whose start-up and whose first
/// contact with a peer can be given up. One thread at a time calls the methods. A watchdog thread
/// looks after the work that is still queued when they have returned.
class NcclSession {
 public:
  /// Collective.
  NcclSession(Peers& peers, cuda::CudaDevice& device, double timeout_seconds);
  NcclSession(const NcclSession&) = delete;
  NcclSession& operator=(const NcclSession&) = delete;
  ~NcclSession();

  const NcclLibrary& library() const { return nccl_; }
  void set_timeout(double seconds) { timeout_seconds_ = seconds; }

  /// Makes `call(comm, stream)`, and returns when NCCL has queued its work. NCCL's kernels wait for
  /// their peers, so that work runs after all earlier calls, whatever their streams.
  template <class Call>
  void enqueue(Stream stream, const Call& call) {
    const cuda::Queue queue = device_.queue(stream);
    latest_->wait_on(stream);
    complete(with_comm([&] { return call(comm_, queue.stream); }));
    latest_->record(stream);
    ++calls_;
  }

  /// These two block the host: for the calls of this communicator, and for all work on the GPU.
  void wait_for_calls();
  void wait_for_gpu();

  /// Throws CommunicationError if this rank or a peer has failed. Otherwise it tells whether NCCL
  /// is still queueing the latest call.
  ncclResult_t poll();
  void abort(const std::string& reason) noexcept;

  bool is_aborted() const { return std::atomic_ref(*aborted_) != 0; }
  /// Kernels read this flag. It turns from 0 to 1 before an abort releases any of them.
  const int* abort_flag() const { return aborted_.get(); }

 private:
  template <class Call>
  ncclResult_t with_comm(const Call& call) {
    std::unique_lock lock(mutex_);
    if (comm_ != nullptr) return call();
    lock.unlock();
    return poll();
  }

  void complete(ncclResult_t result);
  template <class Done>
  bool poll_for(const Done& done);
  [[noreturn]] void fail(const std::string& reason);
  [[noreturn]] void fail(ncclResult_t error);
  void watch(const std::stop_token& stop);
  /// These three need the mutex.
  ncclResult_t async_state();
  void inspect_queued_work(double stalled_seconds);
  void give_up(const std::string& message) noexcept;

  NcclLibrary nccl_;
  Communicator& host_;
  cuda::CudaDevice& device_;
  std::atomic<double> timeout_seconds_;
  std::unique_ptr<Event> latest_;
  std::atomic<int64_t> calls_ = 0;
  std::unique_ptr<int, cuda::Destroy<void*, cudaFreeHost>> aborted_;

  std::mutex mutex_;
  /// Null after an abort, which `failure_` explains.
  ncclComm_t comm_ = nullptr;
  std::string failure_;
  /// What the watchdog has found wrong on this rank. Only the calling thread can tell the peers.
  std::string problem_;
  double error_seconds_ = 0;
  std::jthread watchdog_;
};

}  // namespace tbe
