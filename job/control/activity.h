// What a rank is doing. The rank's threads update it cheaply, and its heartbeat reads it.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/comm/forwarding.h"

namespace tbe {

struct Activity {
  std::atomic<int64_t> step = 0;
  /// A string literal that can follow "while" in a message.
  std::atomic<const char*> phase = "starting";
  /// This counter rises whenever the rank does anything.
  std::atomic<int64_t> progress = 0;
  /// These count the collectives begun, tell if the rank is in one, and count polls of queued ones.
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

/// Wraps a communicator, and records its calls in an Activity.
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
