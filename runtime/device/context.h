// One rank's place in a job. It starts the owners of its peers, its device, its exchange and its
// metrics in the right order, and ends them in the opposite one.
#pragma once

#include <memory>
#include <tuple>

#include "base/fork.h"
#include "kernels/buffer.h"
#include "runtime/device/exchange.h"
#include "runtime/metering/telemetry.h"
#include "tbe/error.h"

namespace tbe {

class Context {
 public:
  /// Both are collective, and validate and compare the settings. The second is for work without
  /// tables, and takes only the settings that choose the hardware.
  Context(const Config& config, std::shared_ptr<Communicator> communicator);
  Context(const RuntimeConfig& runtime, std::shared_ptr<Communicator> communicator);

  int rank() const { return peers_.rank(); }
  int ranks() const { return peers_.size(); }
  Peers& peers() { return peers_; }
  const Hardware& hardware() const { return hardware_; }
  Device& device() const { return *hardware_.device; }
  const Cluster& cluster() const { return hardware_.cluster; }
  Exchange& exchange() { return exchange_; }
  Telemetry& telemetry() { return telemetry_; }
  Registry& metrics() { return telemetry_.metrics; }
  PhaseTimer& timer() { return timer_; }

  /// Throws InputError in a forked child, unless its copy of the memory is all that a call needs.
  void check_process() const;
  bool is_forked() const { return origin_.is_forked(); }
  /// Tells the peers that this rank has failed. A forked child is no rank, and tells nobody.
  void abort(const std::string& reason) noexcept {
    if (!is_forked()) exchange_.communicator().abort(reason);
  }

  /// Runs collective `work`. If it fails on this rank alone, the others are told at once: before
  /// this rank's clean-up, which may wait for them, and long before their deadline.
  template <class Function>
  auto telling_peers(const Function& work) {
    check_process();
    exchange_.check_not_aborted();
    try {
      return work();
    } catch (const std::exception& failure) {
      const auto* error = dynamic_cast<const Error*>(&failure);
      if (error == nullptr || !error->on_every_rank())
        exchange_.communicator().abort(failure.what());
      throw;
    }
  }

 private:
  using Validate = void (*)(const Config&);
  Context(const Config& config, Validate validate, std::shared_ptr<Communicator> communicator);
  Hardware meet(const Config& config, Validate validate);

  ProcessOfOrigin origin_;
  bool offloads_;
  Telemetry telemetry_;
  Peers peers_;
  Hardware hardware_;
  PhaseTimer timer_;
  Exchange exchange_;
};

/// For the destructor of an object whose `impl` has a context. In a forked child, destroying that
/// would wait for threads that are not there, and close what the parent still uses.
template <class Impl>
void abandon_if_forked(std::unique_ptr<Impl>& impl) {
  if (impl && impl->context.is_forked()) std::ignore = impl.release();
}

}  // namespace tbe
