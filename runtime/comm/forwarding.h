// The base of a communicator that adds something to another one.
#pragma once

#include <memory>

#include "tbe/communicator.h"

namespace tbe {

/// It passes on all but the collective calls.
class ForwardingCommunicator : public Communicator {
 public:
  explicit ForwardingCommunicator(std::shared_ptr<Communicator> inner) : inner_(std::move(inner)) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  void set_timeout(double seconds) override { inner_->set_timeout(seconds); }
  void check() override { inner_->check(); }
  void abort(const std::string& reason) noexcept override { inner_->abort(reason); }
  std::string failure() override { return inner_->failure(); }

 protected:
  std::shared_ptr<Communicator> inner_;  // NOLINT(*-non-private-member-variables-in-classes)
};

}  // namespace tbe
