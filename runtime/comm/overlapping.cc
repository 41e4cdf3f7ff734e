#include "runtime/comm/host_communicator.h"

#include <array>
#include <condition_variable>
#include <mutex>

#include "base/poll.h"
#include "runtime/comm/forwarding.h"

namespace tbe {
namespace {

class Overlapping final : public ForwardingCommunicator {
 public:
  explicit Overlapping(std::shared_ptr<Communicator> inner)
      : ForwardingCommunicator(std::move(inner)) {
    for (Call& call : calls_) {
      call.to.reserve(inner_->size());
      call.from.reserve(inner_->size());
    }
  }

  ~Overlapping() override {
    if (!thread_.joinable()) return;
    std::unique_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
    lock.unlock();
    thread_.join();
  }

  void set_timeout(double seconds) override {
    finish(Stream::kCompute);
    inner_->set_timeout(seconds);
  }

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream stream) override {
    finish(stream);
    inner_->all_to_all(send, to, receive, from, stream);
  }

  void all_reduce(std::span<float> values, Stream stream) override {
    finish(stream);
    inner_->all_reduce(values, stream);
  }

  void start_all_to_all(const void* send, std::span<const Extent> to, void* receive,
                        std::span<const Extent> from, Stream /*stream*/) override {
    start([&](Call& call) {
      call.send = send;
      call.receive = receive;
      call.to.assign(to.begin(), to.end());
      call.from.assign(from.begin(), from.end());
    });
  }

  void start_all_reduce(std::span<float> values, Stream /*stream*/) override {
    start([&](Call& call) {
      call.to.clear();
      call.values = values;
    });
  }

  // What the thread has not begun is quicker done here than waited for.
  void finish(Stream /*stream*/) override {
    std::unique_lock lock(mutex_);
    caller_works_ = false;
    while (done_ < started_) {
      await_running_call(lock);
      if (done_ < started_) run_next(lock);
    }
    if (failure_) std::rethrow_exception(failure_);
  }

  // A running call listens for failures itself.
  void check() override {
    const std::scoped_lock lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    if (!running_) inner_->check();
  }

  // The running call needs nothing more of this rank, so it ends when the peers reach it or fail.
  void abort(const std::string& reason) noexcept override {
    std::unique_lock lock(mutex_);
    caller_works_ = false;
    await_running_call(lock);
    inner_->abort(reason);
  }

 private:
  /// A call without extents is an all-reduce.
  struct Call {
    const void* send = nullptr;
    void* receive = nullptr;
    std::vector<Extent> to;
    std::vector<Extent> from;
    std::span<float> values;
  };

  template <class Fill>
  void start(const Fill& fill) {
    if (started_ - done_ == calls_.size()) finish(Stream::kCompute);
    if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
    std::unique_lock lock(mutex_);
    fill(calls_[started_++ % calls_.size()]);
    caller_works_ = true;
    lock.unlock();
    changed_.notify_all();
  }

  // `inner_` has the deadline. An interrupt is passed on to the thread that is in that call.
  void await_running_call(std::unique_lock<std::mutex>& lock) {
    while (!changed_.wait_for(lock, kLongWait, [this] { return !running_; })) {
      lock.unlock();
      interrupted_ = is_interrupted();
      lock.lock();
    }
    interrupted_ = false;
  }

  void serve() {
    interrupt_flag = &interrupted_;
    spare_the_core_while = &caller_works_;
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return closing_ || (caller_works_ && done_ < started_); });
      if (closing_) return;
      run_next(lock);
    }
  }

  void run_next(std::unique_lock<std::mutex>& lock) {
    const Call& call = calls_[done_ % calls_.size()];
    running_ = true;
    lock.unlock();
    std::exception_ptr failure;
    try {
      call.to.empty()
          ? inner_->all_reduce(call.values, Stream::kCompute)
          : inner_->all_to_all(call.send, call.to, call.receive, call.from, Stream::kCompute);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    lock.lock();
    running_ = false;
    ++done_;
    if (!failure_) failure_ = failure;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<Call, 4> calls_;
  size_t started_ = 0;
  std::atomic<size_t> done_ = 0;
  bool running_ = false;
  bool closing_ = false;
  /// It is true from a start until the caller waits.
  std::atomic<bool> caller_works_ = false;
  std::atomic<bool> interrupted_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace

std::shared_ptr<Communicator> overlapping(std::shared_ptr<Communicator> inner) {
  if (inner->size() == 1) return inner;
  return std::make_shared<Overlapping>(std::move(inner));
}

}  // namespace tbe
