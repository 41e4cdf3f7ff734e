// A run's whole model in one process, which can take up the later layers of its checkpoint.
#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "dense/cpu/inference.h"
#include "serving/request.h"
#include "serving/served_table.h"

namespace tbe {

/// Any threads may use it, though only one at a time may `advance` it.
class ServedModel {
 public:
  /// Throws InputError for damage, and ConfigError for a checkpoint that has no dense model.
  explicit ServedModel(const Checkpoint& checkpoint);

  const Job& job() const { return job_; }
  int64_t step() const { return step_; }

  /// These are for the thread that advances it.
  bool is_at(const Manifest& manifest) const { return manifest.checksum == checksum_; }
  bool leads_to(const Manifest& manifest) const {
    return std::ranges::count(manifest.layers, checksum_) > 0;
  }
  /// Reads all that has changed, and only then keeps the requests waiting while it copies that in.
  /// If it throws, nothing has changed.
  void advance(const Checkpoint& checkpoint);
  const ServedTable& table(size_t index) const { return tables_[index]; }
  const std::vector<float>& parameters() const { return parameters_; }

  /// What one request needs. It goes back to the model for the next.
  struct Workspace {
    Request request;
    std::vector<float> pooled{};
    cpu::Inference::Scratch scratch{};
  };
  struct GiveBack {
    ServedModel* model;
    void operator()(Workspace* workspace) const noexcept;
  };
  using Lease = std::unique_ptr<Workspace, GiveBack>;
  Lease lease();

  /// Scores the request that has been read.
  void score(Workspace& workspace, std::span<float> scores);

 private:
  void pool(const Features& features, int64_t first, int64_t samples, float* pooled) const;

  Job job_;
  Architecture architecture_;
  std::vector<ServedTable> tables_;
  std::vector<float> parameters_;
  cpu::Inference dense_;
  uint64_t checksum_;
  std::atomic<int64_t> step_;

  /// A request passes the turnstile to take its share of the lock, so none overtakes `advance`.
  std::mutex turnstile_;
  std::shared_mutex lock_;
  std::mutex spares_mutex_;
  std::vector<std::unique_ptr<Workspace>> spares_;
};

}  // namespace tbe
