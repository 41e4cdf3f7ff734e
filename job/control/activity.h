// What a rank is doing. Its threads write it at no cost to speak of, and its heartbeat reads it.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/comm/forwarding.h"

namespace tbe {

struct Activity {
  std::atomic<int64_t> step = 0;
  /// A literal that can follow "while".
  std::atomic<const char*> phase = "starting";
  /// Rises with any progress.
  std::atomic<int64_t> progress = 0;
  /// Collective calls begun, whether it is in one, and how often it has polled for queued ones.
  std::atomic<int64_t> meetings = 0;
  std::atomic<bool> waiting = false;
  std::atomic<int64_t> polls = 0;

  void enter(const char* next) {
    phase = next;
    ++progress;
  }

  template <class Call>
  void run_collective(const Call& call) {
    ++meetings;
    wait_in(call);
  }

  template <class Call>
  void wait_in(const Call& call) {
    ++progress;
    waiting = true;
    call();
    waiting = false;
    ++progress;
  }
};

/// Another communicator, whose calls it notes.
class WatchedCommunicator final : public ForwardingCommunicator {
 public:
  WatchedCommunicator(std::shared_ptr<Communicator> inner, std::shared_ptr<Activity> activity)
      : ForwardingCommunicator(std::move(inner)), activity_(std::move(activity)) {}

  void all_to_all(const void* send, std::span<const Extent> to, void* receive,
                  std::span<const Extent> from, Stream stream) override {
    activity_->run_collective([&] { inner_->all_to_all(send, to, receive, from, stream); });
  }
  void all_reduce(std::span<float> values, Stream stream) override {
    activity_->run_collective([&] { inner_->all_reduce(values, stream); });
  }
  void start_all_to_all(const void* send, std::span<const Extent> to, void* receive,
                        std::span<const Extent> from, Stream stream) override {
    activity_->run_collective([&] { inner_->start_all_to_all(send, to, receive, from, stream); });
  }
  void start_all_reduce(std::span<float> values, Stream stream) override {
    activity_->run_collective([&] { inner_->start_all_reduce(values, stream); });
  }
  void finish(Stream stream) override {
    activity_->wait_in([&] { inner_->finish(stream); });
  }
  void check() override {
    if (size() > 1) ++activity_->polls;
    inner_->check();
  }

 private:
  std::shared_ptr<Activity> activity_;
};

}  // namespace tbe
