#include <fmt/format.h>

#include "runtime/comm/host_communicator.h"
#include "tbe/error.h"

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
    if (!failure_.empty()) throw CommunicationError(failure_);
  }

  void abort(const std::string& reason) noexcept override {
    if (!failure_.empty()) return;
    failure_ = abort_message(reason);
    try {
      if (transport_.abort) transport_.abort(failure_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the peers have a deadline
    }
  }

 private:
  Transport transport_;
  std::string failure_;
};

}  // namespace

std::shared_ptr<Communicator> transport_communicator(Transport transport) {
  if (transport.rank < 0 || transport.rank >= transport.size)
    throw ConfigError(fmt::format("there is no rank {} among {}", transport.rank, transport.size));
  if (!transport.all_to_all) throw ConfigError("a transport needs an all-to-all");
  return std::make_shared<TransportCommunicator>(std::move(transport));
}

}  // namespace tbe
