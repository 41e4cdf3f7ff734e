// What the communicators over host memory share.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "tbe/communicator.h"
#include "tbe/error.h"

namespace tbe {

/// Throws ConfigError unless a job of that size has this rank.
void check_rank(int rank, int size);

/// What a rank says when `late` ranks have kept it waiting for `seconds`, or until an interrupt.
std::string timeout_message(int rank, double seconds, const std::vector<int>& late);

/// What the peers are told when `rank` aborts.
std::string abort_message(int rank, const std::string& reason);
/// The reason of a rank whose GPU has kept it waiting for `seconds`, or until an interrupt.
std::string gpu_timeout_reason(double seconds, bool has_peers);

/// An all-reduce made of two all-to-alls. Each rank adds up one slice, in rank order, so all get
/// the same bits whatever the transport, and the transport's deadline covers it.
template <class T>
class Reducer {
 public:
  void sum(Communicator& communicator, std::span<T> values) {
    const size_t ranks = communicator.size();
    if (ranks == 1) return;
    const size_t rank = communicator.rank();
    slices_.resize(ranks);
    for (size_t r = 0; r < ranks; ++r) {
      const size_t begin = values.size() * r / ranks;
      slices_[r] = {begin * sizeof(T), (values.size() * (r + 1) / ranks - begin) * sizeof(T)};
    }
    const Extent own = slices_[rank];
    const size_t count = own.size / sizeof(T);
    extents_.resize(ranks);
    for (size_t r = 0; r < ranks; ++r) extents_[r] = {r * own.size, own.size};
    terms_.resize(ranks * count);
    T* result = values.data() + own.offset / sizeof(T);
    std::copy_n(result, count, terms_.data() + rank * count);
    communicator.all_to_all(values.data(), slices_, terms_.data(), extents_, Stream::kCompute);

    std::copy_n(terms_.data(), count, result);
    for (size_t r = 1; r < ranks; ++r) {
      for (size_t i = 0; i < count; ++i) result[i] += terms_[r * count + i];
    }
    std::ranges::fill(extents_, own);
    communicator.all_to_all(values.data(), extents_, values.data(), slices_, Stream::kCompute);
  }

 private:
  std::vector<Extent> slices_;
  std::vector<Extent> extents_;
  std::vector<T> terms_;
};

class HostCommunicator : public Communicator {
 public:
  HostCommunicator(int rank, int size) : rank_(rank), size_(size) {}

  int rank() const final { return rank_; }
  int size() const final { return size_; }
  void set_timeout(double seconds) final { timeout_seconds_ = seconds; }
  void all_reduce(std::span<float> values, Stream /*stream*/) final { reducer_.sum(*this, values); }
  void check() override {
    if (const std::string message = failure(); !message.empty()) throw CommunicationError(message);
  }

 protected:
  double timeout_seconds() const { return timeout_seconds_; }

  /// The other side of an exchange named another size, so the ranks are not in the same call.
  std::string mismatch_message(int peer) const;

 private:
  int rank_;
  int size_;
  double timeout_seconds_ = 300;
  Reducer<float> reducer_;
};

/// Lets calls go on beside the caller's own work. Started calls run on a thread of their own, since
/// MPI moves large messages only inside its calls. `inner` is used from one thread at a time, and
/// in the order of the calls.
std::shared_ptr<Communicator> overlapping(std::shared_ptr<Communicator> inner);

}  // namespace tbe
