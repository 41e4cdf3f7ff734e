// One rank's place in a job: its peers, its backend, and the means to wait for that backend.
#pragma once

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "base/fork.h"
#include "kernels/buffer.h"
#include "monitoring/http_server.h"
#include "runtime/comm/nccl_communicator.h"
#include "runtime/comm/peers.h"
#include "runtime/device/gpu_choice.h"
#include "runtime/metering/phase_timer.h"
#include "sharding/plan.h"
#include "tbe/config.h"
#include "tbe/error.h"

namespace tbe {

/// For a context that serves no tables. It keeps the settings that choose the hardware.
Config config_without_tables(const RuntimeConfig& runtime);

class Context {
 public:
  /// Collective. Validates and compares the settings, and takes this rank's share of its host.
  Context(const Config& config, std::shared_ptr<Communicator> communicator);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  int rank() const { return peers_.rank(); }
  int ranks() const { return peers_.size(); }
  Peers& peers() { return peers_; }
  Backend& backend() const { return *backend_; }
  const std::shared_ptr<Backend>& shared_backend() const { return backend_; }
  /// Moves backend memory between the ranks.
  Communicator& exchange() const { return *exchange_; }
  bool uses_nccl() const { return nccl_ != nullptr; }
  /// The same on all ranks: the least budget and the most threads that any has.
  const Cluster& cluster() const { return cluster_; }
  /// For work that stays on the host, whatever the backend.
  int host_threads() const { return host_threads_; }
  /// What was chosen and why, such as "cpu (avx2, 4 threads), since there is no NVIDIA driver".
  const std::string& hardware() const { return hardware_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  Registry& metrics() { return metrics_; }
  PhaseTimer& timer() { return *timer_; }
  /// Null unless this rank serves its metrics.
  HttpServer* exporter() { return exporter_.get(); }

  /// Blocks the host until the work queued on `stream` is done. A failed peer or the deadline
  /// aborts the exchange, and throws.
  void wait(Stream stream);
  /// The same for all streams, and for the exchanges that were started.
  void drain();
  /// For destructors, before they free what such work may use. The next collective tells of a
  /// failure.
  void quiesce() noexcept;

  /// Throws InputError in a forked child, unless its copy of the memory is all that a call needs.
  void check_process() const;
  bool is_forked() const { return origin_.is_forked(); }
  /// NCCL may be aborted between calls, and queued work then runs on without the peers' data. The
  /// first of these throws if that has happened. The second turns a result of such work into NaN.
  void check_not_aborted();
  void invalidate_after_abort(std::span<float> values);
  /// Tells the peers that this rank has failed. A forked child is no rank, and tells nobody.
  void abort(const std::string& reason) noexcept;

  /// Runs collective `work`. If it fails on this rank alone, the others are told at once: before
  /// this rank's clean-up, which may wait for them, and long before their deadline.
  template <class Function>
  auto telling_peers(const Function& work) {
    check_process();
    check_not_aborted();
    try {
      return work();
    } catch (const std::exception& failure) {
      const auto* error = dynamic_cast<const Error*>(&failure);
      if (error == nullptr || !error->on_every_rank()) exchange_->abort(failure.what());
      throw;
    }
  }

  /// Blocking copies between backend memory and any host memory, through a staging buffer.
  void upload(void* to, const void* from, size_t bytes, Stream stream = Stream::kCompute);
  void download(void* to, const void* from, size_t bytes);

  template <class T>
  Buffer<T> upload(const std::vector<T>& values) {
    Buffer<T> buffer(*backend_, values.size());
    upload(buffer.data(), values.data(), values.size() * sizeof(T));
    return buffer;
  }

  template <class T>
  std::vector<T> download(const T* from, size_t count) {
    std::vector<T> values(count);
    download(values.data(), from, count * sizeof(T));
    return values;
  }

 private:
  void start_on_cpu(const RuntimeConfig& runtime, const std::vector<HostView>& hosts,
                    const std::string& no_gpu);
  void start_on_gpu(const RuntimeConfig& runtime, const GpuChoice& choice);
  void adopt(std::shared_ptr<Backend> backend);
  void agree_on_cluster(const Share& share, bool on_gpus);
  void agree_on_offloading(const Config& config, const Share& of_host);
  double least_of_ranks(double bytes);

  ProcessOfOrigin origin_;
  bool offloads_;
  Registry metrics_;
  std::unique_ptr<HttpServer> exporter_;
  Peers peers_;
  double timeout_seconds_;
  std::shared_ptr<Backend> backend_;
  std::unique_ptr<PhaseTimer> timer_;
  /// Null unless `exchange_` goes through NCCL.
  std::shared_ptr<NcclCommunicator> nccl_;
  std::shared_ptr<Communicator> exchange_;
  std::unique_ptr<Event> waited_;
  std::unique_ptr<Buffer<char>> staging_;
  Cluster cluster_;
  int host_threads_ = 1;
  std::string hardware_;
  std::vector<std::string> warnings_;
};

/// For the destructor of an object whose `impl` has a context. In a forked child, destroying that
/// would wait for threads that are not there, and close what the parent still uses.
template <class Impl>
void abandon_if_forked(std::unique_ptr<Impl>& impl) {
  if (impl && impl->context.is_forked()) std::ignore = impl.release();
}

}  // namespace tbe
