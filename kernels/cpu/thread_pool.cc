#include "kernels/cpu/thread_pool.h"

#include <fmt/format.h>
#include <hwy/cache_control.h>

#include <chrono>
#include <system_error>

#include "tbe/error.h"

namespace tbe::cpu {
namespace {

// The phases of a step follow each other within microseconds, and waking a sleeper takes tens.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (std::chrono::steady_clock::now() < give_up) {
    for (int i = 0; i < 16; ++i) {
      if (ready()) return true;
      hwy::Pause();
    }
  }
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    throw SystemError(fmt::format("cannot start {} threads ({}): lower runtime.threads", threads,
                                  error.code().message()));
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  // A forked child has none of the threads, so their handles can be neither joined nor destroyed.
  if (origin_.is_forked()) new std::vector(std::move(workers_));
  stopping_ = true;
  ++generation_;
  generation_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

// The caller waits for tasks and not for threads, so a worker that wakes late delays nothing.
void ThreadPool::share(int64_t tasks, const void* body, Call call) {
  body_ = body;
  call_ = call;
  tasks_ = tasks;
  unfinished_ = tasks;
  unclaimed_ = tasks;
  ++generation_;
  generation_.notify_all();
  drain(0);
  while (!spin_until([this] { return unfinished_ == 0; })) std::this_thread::yield();
}

void ThreadPool::drain(int thread) {
  int64_t left = unclaimed_;
  while (left > 0) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    call_(body_, tasks_ - left, thread);
    --unfinished_;
    left = unclaimed_;
  }
}

void ThreadPool::serve(int thread) {
  uint32_t seen = 0;
  while (!stopping_) {
    if (!spin_until([&] { return generation_ != seen; })) generation_.wait(seen);
    seen = generation_;
    drain(thread);
  }
}

}  // namespace tbe::cpu
