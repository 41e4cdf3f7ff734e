#include <mutex>
#include <utility>

#include "runtime/comm/host_communicator.h"
#include "runtime/comm/rank_environment.h"

namespace tbe {
namespace {

class TransportCommunicator final : public HostCommunicator {
 public:
  explicit TransportCommunicator(Transport transport)
      : HostCommunicator(transport.rank, transport.size), transport_(std::move(transport)) {}

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream /*stream*/) override {
    check();
    try {
      if (size() > 1) transport_.all_to_all(send, to, receive, from, timeout_seconds());
    } catch (const std::exception& error) {
      abort(error.what());
      check();
    }
  }

  void check() override {
    const std::scoped_lock lock(mutex_);
    if (!failure_.empty()) throw CommunicationError(failure_);
  }

  void abort(const std::string& reason) noexcept override {
    if (std::exchange(aborted_, true)) return;
    const std::string message = record(abort_message(rank(), reason));
    try {
      if (transport_.abort) transport_.abort(message);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the peers have a deadline
    }
  }

  std::string failure() override {
    try {
      return record(transport_.peer_failure ? transport_.peer_failure() : "");
    } catch (const std::exception& error) {
      return record(abort_message(rank(), error.what()));
    }
  }

 private:
  // The first failure counts, and is returned.
  std::string record(const std::string& message) {
    const std::scoped_lock lock(mutex_);
    if (failure_.empty()) failure_ = message;
    return failure_;
  }

  Transport transport_;
  bool aborted_ = false;
  std::mutex mutex_;
  std::string failure_;
};

}  // namespace

std::shared_ptr<Communicator> transport_communicator(Transport transport) {
  check_rank(transport.rank, transport.size);
  if (!transport.all_to_all) throw ConfigError("a transport needs an all-to-all");
  if (transport.size > 1) claim_rank();
  return std::make_shared<TransportCommunicator>(std::move(transport));
}

}  // namespace tbe
