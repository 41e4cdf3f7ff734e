// Threads that stay for the life of a device. They inherit the creator's affinity mask.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "base/fork.h"

namespace tbe::cpu {

class ThreadPool {
 public:
  /// The calling thread counts as one.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `body(task, thread)` for each task in [0, tasks), handing them out in order to whichever
  /// thread is free. `body` must not throw. Nothing is allocated.
  template <class Body>
  void run(int64_t tasks, const Body& body) {
    if (tasks == 1 || workers_.empty()) {
      for (int64_t task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    share(tasks, &body, [](const void* erased, int64_t task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    });
  }

  /// Calls `body(begin, end)` on consecutive ranges of at most `grain` that cover [0, count).
  template <class Body>
  void run_ranges(int64_t count, int64_t grain, const Body& body) {
    run((count + grain - 1) / grain, [&](int64_t task, int /*thread*/) {
      body(task * grain, std::min(count, (task + 1) * grain));
    });
  }

 private:
  using Call = void (*)(const void*, int64_t, int);

  void share(int64_t tasks, const void* body, Call call);
  void drain(int thread);
  void serve(int thread);
  void stop();

  // The job. A thread reads it only while it holds a claimed task, which keeps the job alive.
  const void* body_ = nullptr;
  Call call_ = nullptr;
  int64_t tasks_ = 0;

  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> generation_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
  ProcessOfOrigin origin_;
};

}  // namespace tbe::cpu
