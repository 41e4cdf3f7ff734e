#include "runtime/comm/nccl_session.h"

#include <fmt/format.h>

#include <condition_variable>
#include <future>

#include "base/poll.h"

namespace tbe {
namespace {

constexpr std::chrono::duration<double> kWatchPeriod(0.1);
constexpr std::chrono::seconds kAbortPatience(2);
// A failed peer sends its reason and closes its connections, and either may arrive first.
constexpr double kReasonPatienceSeconds = 1;

int* allocate_mapped_flag() {
  void* memory = nullptr;
  cuda::check(cudaHostAlloc(&memory, sizeof(int), cudaHostAllocMapped), "allocate pinned memory");
  return new (memory) int(0);
}

// For calls that wait for the whole GPU and have no deadline. Their thread can be left behind.
template <class Call>
auto on_spare_thread(int gpu, Call call) {
  std::packaged_task<decltype(call())()> task([=] {
    const cuda::CurrentDevice current(gpu);
    return call();
  });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

}  // namespace

NcclSession::NcclSession(Peers& peers, cuda::CudaDevice& device, double timeout_seconds)
    : host_(*peers.communicator()),
      device_(device),
      timeout_seconds_(timeout_seconds),
      latest_(device.make_event(Timed::kNo)) {
  const cuda::Queue queue = device.queue();
  ncclUniqueId id{};
  peers.agree("start-up", [&] {
    aborted_.reset(allocate_mapped_flag());
    const ncclResult_t result = peers.rank() == 0 ? nccl_.ncclGetUniqueId(&id) : ncclSuccess;
    if (is_error(result)) throw SystemError(nccl_.explain(result));
  });
  peers.broadcast({id.internal, sizeof(id)}).copy(id.internal, sizeof(id));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  complete(nccl_.ncclCommInitRankConfig(&comm_, peers.size(), id, peers.rank(), &config));
  watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

// Aborting at once could drop data that a slower peer has yet to receive. But after an error the
// peers may never come, and are waiting to hear of it.
NcclSession::~NcclSession() {
  watchdog_ = {};
  if (comm_ == nullptr) return;
  const cuda::Queue queue = device_.queue();
  ncclResult_t result = nccl_.ncclCommFinalize(comm_);
  poll_until(std::uncaught_exceptions() > 0 ? 1.0 : timeout_seconds_.load(), [&] {
    if (result == ncclInProgress) result = async_state();
    return result != ncclInProgress;
  });
  result == ncclSuccess ? nccl_.ncclCommDestroy(comm_) : nccl_.ncclCommAbort(comm_);
}

// Asking a transport for its peers' failures may cost a message, so only a long wait does.
template <class Done>
bool NcclSession::poll_for(const Done& done) {
  const auto long_wait = std::chrono::steady_clock::now() + kLongWait;
  return poll_until(timeout_seconds_, [&] {
    if (std::chrono::steady_clock::now() > long_wait) host_.failure();
    return done(poll());
  });
}

void NcclSession::complete(ncclResult_t result) {
  if (is_error(result)) fail(result);
  if (result != ncclSuccess && !poll_for([](ncclResult_t state) { return state == ncclSuccess; })) {
    fail(is_interrupted()
             ? "it was interrupted"
             : fmt::format("NCCL did not reach its peers within {} s", timeout_seconds_.load()));
  }
  // Before 2.26, a finished call leaves the thread marked as non-blocking, which breaks its next
  // call on a blocking communicator such as DDP's. Any question about ours clears the mark.
  int ranks = 0;
  with_comm([&] { return nccl_.ncclCommCount(comm_, &ranks); });
}

void NcclSession::wait_for_calls() {
  if (!poll_for([this](ncclResult_t) { return latest_->passed(); }))
    fail(gpu_timeout_reason(timeout_seconds_, true));
}

void NcclSession::wait_for_gpu() {
  std::future<cudaError_t> status = on_spare_thread(device_.gpu(), cudaDeviceSynchronize);
  const auto is_idle = [&](ncclResult_t) {
    return status.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  if (!poll_for(is_idle)) fail(gpu_timeout_reason(timeout_seconds_, true));
  cuda::check(status.get(), "run its work");
}

ncclResult_t NcclSession::poll() {
  std::unique_lock lock(mutex_);
  const ncclResult_t state = comm_ == nullptr ? ncclSuccess : async_state();
  try {
    host_.check();
  } catch (const CommunicationError& error) {
    give_up(error.what());
  }
  if (!failure_.empty() && problem_.empty()) throw CommunicationError(failure_);
  if (problem_.empty() && !is_error(state)) return state;
  const std::string problem = problem_;
  lock.unlock();
  if (problem.empty()) fail(state);
  fail(problem);
}

void NcclSession::abort(const std::string& reason) noexcept {
  host_.abort(reason);
  const std::scoped_lock lock(mutex_);
  give_up(abort_message(host_.rank(), reason));
}

void NcclSession::fail(const std::string& reason) {
  abort(reason);
  throw CommunicationError(failure_);
}

// A peer's own reason comes first, since NCCL only sees a connection close.
void NcclSession::fail(ncclResult_t error) {
  try {
    poll_until(kReasonPatienceSeconds, [this] {
      host_.failure();
      host_.check();
      return false;
    });
  } catch (const CommunicationError& heard) {
    const std::scoped_lock lock(mutex_);
    give_up(heard.what());
  }
  fail(nccl_.explain(error));
}

// It counts periods and not the clock's time, so a job that was suspended does not seem stalled.
void NcclSession::watch(const std::stop_token& stop) {
  const cuda::Queue queue = device_.queue();
  // Otherwise a query of ours would break a graph that another thread is capturing.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  std::condition_variable_any sleeper;
  std::unique_lock lock(mutex_);
  int64_t seen = 0;
  int64_t finished = 0;
  double stalled_seconds = 0;
  while (!sleeper.wait_for(lock, stop, kWatchPeriod, [&] { return stop.stop_requested(); })) {
    // A caller that polls has had one period to tell the peers first.
    if (!problem_.empty()) give_up(abort_message(host_.rank(), problem_));
    if (comm_ == nullptr) return;
    const int64_t calls = calls_;
    if (calls == finished) continue;
    stalled_seconds =
        std::exchange(seen, calls) == calls ? stalled_seconds + kWatchPeriod.count() : 0;
    try {
      if (latest_->passed()) finished = calls;
    } catch (const SystemError&) {
      return;  // a fault has ended the GPU's kernels, and every wait reports it
    }
    if (calls != finished && stalled_seconds > 0) inspect_queued_work(stalled_seconds);
  }
}

void NcclSession::inspect_queued_work(double stalled_seconds) {
  const ncclResult_t state = async_state();
  if (const std::string heard = host_.failure(); !heard.empty()) {
    give_up(heard);
  } else if (is_error(state)) {
    error_seconds_ += kWatchPeriod.count();
    if (error_seconds_ >= kReasonPatienceSeconds) problem_ = nccl_.explain(state);
  } else if (stalled_seconds >= timeout_seconds_) {
    problem_ = gpu_timeout_reason(timeout_seconds_, true);
  }
}

ncclResult_t NcclSession::async_state() {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = nccl_.ncclCommGetAsyncError(comm_, &state);
  return is_error(asked) ? asked : state;
}

// NCCL's abort ends our kernels at once. It then frees memory, which waits for all kernels of the
// GPU, and a lost peer may hold up DDP's too.
void NcclSession::give_up(const std::string& message) noexcept {
  if (failure_.empty()) failure_ = message;
  std::atomic_ref<int>(*aborted_).store(1);
  if (comm_ == nullptr) return;
  const cuda::Queue queue = device_.queue();
  // Before 2.26, a call that is still in progress lives in the variables of its thread.
  const bool needs_this_thread = nccl_.is_before_2_26() && async_state() == ncclInProgress;
  const auto end = [call = nccl_.ncclCommAbort, comm = std::exchange(comm_, nullptr)] {
    call(comm);
  };
  if (needs_this_thread) return end();
  on_spare_thread(device_.gpu(), end).wait_for(kAbortPatience);
}

}  // namespace tbe
