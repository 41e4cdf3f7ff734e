// Some of a communicator's ranks, as a communicator of their own.
#pragma once

#include "runtime/comm/host_communicator.h"

namespace tbe {

/// Its calls are the parent's, with nothing for the ranks outside. So it opens no connection, and
/// NCCL's calls keep one order. All ranks of the parent make each call together, each in its own
/// subgroup. `all_reduce` needs host memory.
class Subgroup final : public HostCommunicator {
 public:
  /// `members` are ranks of the parent, this one among them. The parent must outlive the subgroup.
  Subgroup(Communicator& parent, std::vector<int> members)
      : HostCommunicator(
            static_cast<int>(std::ranges::find(members, parent.rank()) - members.begin()),
            static_cast<int>(members.size())),
        parent_(parent),
        members_(std::move(members)),
        to_(parent.size()),
        from_(parent.size()) {}

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream stream) override {
    for (int i = 0; i < size(); ++i) {
      to_[members_[i]] = to[i];
      from_[members_[i]] = from[i];
    }
    parent_.all_to_all(send, to_, receive, from_, stream);
  }
  void check() override { parent_.check(); }
  void abort(const std::string& reason) noexcept override { parent_.abort(reason); }

 private:
  Communicator& parent_;
  std::vector<int> members_;
  std::vector<Extent> to_;
  std::vector<Extent> from_;
};

}  // namespace tbe
