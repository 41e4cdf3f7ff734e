#include "runtime/comm/staged_communicator.h"

#include <vector>

#include "kernels/buffer.h"

namespace tbe {
namespace {

class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(Communicator& host, Backend& backend, std::function<void(Stream)> wait)
      : host_(host),
        backend_(backend),
        wait_(std::move(wait)),
        staging_(backend, 0, Memory::kStaging),
        to_(host.size()),
        from_(host.size()) {}

  int rank() const override { return host_.rank(); }
  int size() const override { return host_.size(); }
  void set_timeout(double seconds) override { host_.set_timeout(seconds); }
  void check() override { host_.check(); }
  void abort(const std::string& reason) noexcept override { host_.abort(reason); }

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream stream) override {
    size_t used = 0;
    for (int peer = 0; peer < size(); ++peer) {
      to_[peer] = {used, peer == rank() ? 0 : to[peer].size};
      from_[peer] = {used + to_[peer].size, peer == rank() ? 0 : from[peer].size};
      used += to_[peer].size + from_[peer].size;
    }
    char* staging = staging_.reserve(used);
    for (int peer = 0; peer < size(); ++peer) {
      backend_.copy(staging + to_[peer].offset, static_cast<const char*>(send) + to[peer].offset,
                    to_[peer].size, stream);
    }
    wait_(stream);
    host_.all_to_all(staging, to_, staging, from_, stream);
    for (int peer = 0; peer < size(); ++peer) {
      backend_.copy(static_cast<char*>(receive) + from[peer].offset, staging + from_[peer].offset,
                    from_[peer].size, stream);
    }
    wait_(stream);
  }

  void all_reduce(std::span<float> values, Stream stream) override {
    auto* staging = reinterpret_cast<float*>(staging_.reserve(values.size_bytes()));
    backend_.copy(staging, values.data(), values.size_bytes(), stream);
    wait_(stream);
    host_.all_reduce({staging, values.size()}, stream);
    backend_.copy(values.data(), staging, values.size_bytes(), stream);
    wait_(stream);
  }

 private:
  Communicator& host_;
  Backend& backend_;
  std::function<void(Stream)> wait_;
  Buffer<char> staging_;
  std::vector<Extent> to_;
  std::vector<Extent> from_;
};

}  // namespace

std::shared_ptr<Communicator> staged_communicator(Communicator& host, Backend& backend,
                                                  std::function<void(Stream)> wait) {
  return std::make_shared<StagedCommunicator>(host, backend, std::move(wait));
}

}  // namespace tbe
