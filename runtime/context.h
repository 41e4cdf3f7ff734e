// One rank's place in a job: its peers, its backend, and the means to wait for that backend.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/buffer.h"
#include "runtime/comm/peers.h"
#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

class Context {
 public:
  /// Collective. Validates and compares the settings, and takes this rank's share of its host.
  Context(const Config& config, std::shared_ptr<Communicator> communicator);

  int rank() const { return peers_.rank(); }
  int ranks() const { return peers_.size(); }
  Peers& peers() { return peers_; }
  Backend& backend() const { return *backend_; }
  const std::shared_ptr<Backend>& shared_backend() const { return backend_; }
  /// Moves backend memory between the ranks.
  Communicator& exchange() const { return *exchange_; }
  /// The same on all ranks: the least budget and the most threads that any has.
  const Cluster& cluster() const { return cluster_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// Blocks the host until the work queued on `stream` is done, or the deadline has passed.
  void wait(Stream stream);

  /// Blocking copies between backend memory and any host memory, ordered on Stream::kCompute.
  /// They allocate, so they are not for the step.
  void upload(void* to, const void* from, size_t bytes);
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
  Peers peers_;
  double timeout_seconds_;
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<Communicator> exchange_;
  std::unique_ptr<Event> waited_;
  Cluster cluster_;
  std::vector<std::string> warnings_;
};

}  // namespace tbe
