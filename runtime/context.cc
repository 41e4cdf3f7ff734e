#include "runtime/context.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "config/text.h"
#include "config/validate.h"
#include "config/write.h"
#include "kernels/cpu/backend.h"
#include "runtime/comm/poll.h"
#include "runtime/resources.h"

namespace tbe {
namespace {

constexpr size_t kStagingBytes = size_t{16} << 20;

}  // namespace

Context::Context(const Config& config, std::shared_ptr<Communicator> communicator)
    : peers_(std::move(communicator)), timeout_seconds_(config.runtime.timeout_seconds) {
  const RuntimeConfig& runtime = config.runtime;
  HostView own;
  peers_.agree("start-up", [&] {
    validate(config);
    peers_.communicator()->set_timeout(timeout_seconds_);
    own = look_at_host();
  });
  peers_.compare(shared_settings(config));

  std::vector<HostView> views;
  for (const std::string& text : peers_.gather(own.encode()))
    views.push_back(HostView::decode(text));
  const Share share = share_of(views, rank()).unless_set_in(runtime);
  const int threads = share.threads;
  if (share.idle_cores > 0 && (runtime.threads == 0 || threads > std::ssize(own.cores))) {
    warnings_.push_back(fmt::format(
        "{} of the {} cores of {} lie idle, because no rank's affinity mask holds them; "
        "mpirun --bind-to none frees them",
        share.idle_cores, own.permitted_cores, printable(own.name)));
  }
  cluster_ = {.ranks = ranks(), .threads = threads, .budget = share.memory};
  for (const std::string& other : peers_.gather(std::to_string(std::llround(share.memory)))) {
    cluster_.budget = std::min(cluster_.budget, std::stod(other));
  }
  for (const std::string& other : peers_.gather(std::to_string(threads))) {
    cluster_.threads = std::max(cluster_.threads, std::stoi(other));
  }

  peers_.agree("start-up", [&] {
    backend_ = std::make_shared<cpu::CpuBackend>(runtime.simd, threads);
    waited_ = backend_->make_event();
  });
  exchange_ = peers_.communicator();
}

void Context::wait(Stream stream) {
  waited_->record(stream);
  if (poll_until(timeout_seconds_, [this] { return waited_->passed(); })) return;
  const std::string reason =
      fmt::format("its backend did not finish within {} s", timeout_seconds_);
  exchange_->abort(reason);
  throw CommunicationError(fmt::format("rank {} gave up: {}", rank(), reason));
}

void Context::upload(void* to, const void* from, size_t bytes) {
  const Buffer<char> staging(*backend_, std::min(bytes, kStagingBytes), Memory::kStaging);
  for (size_t done = 0; done < bytes; done += staging.size()) {
    const size_t part = std::min(staging.size(), bytes - done);
    std::memcpy(staging.data(), static_cast<const char*>(from) + done, part);
    backend_->copy(static_cast<char*>(to) + done, staging.data(), part, Stream::kCompute);
    wait(Stream::kCompute);
  }
}

void Context::download(void* to, const void* from, size_t bytes) {
  const Buffer<char> staging(*backend_, std::min(bytes, kStagingBytes), Memory::kStaging);
  for (size_t done = 0; done < bytes; done += staging.size()) {
    const size_t part = std::min(staging.size(), bytes - done);
    backend_->copy(staging.data(), static_cast<const char*>(from) + done, part, Stream::kCompute);
    wait(Stream::kCompute);
    std::memcpy(static_cast<char*>(to) + done, staging.data(), part);
  }
}

}  // namespace tbe
