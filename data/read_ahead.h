// A thread that reads ahead of its user, as far as a bounded queue lets it.
#pragma once

#include <fmt/format.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "base/poll.h"
#include "tbe/error.h"

namespace tbe {

/// The files have given nothing for the job's timeout.
struct ReadingStall : SystemError {
  using SystemError::SystemError;
};

template <class Item>
class ReadAhead {
 public:
  /// The thread's end. It shares in this, so that one that is stuck in a read can be left behind.
  class Queue {
   public:
    /// These two throw once the items are no longer wanted. There is room while the queued items
    /// weigh less than the capacity.
    void note_progress() {
      ++progress_;
      if (stopping_) throw SystemError("the reader was stopped");
    }
    void await_room() {
      std::unique_lock lock(mutex_);
      // Once it has had to wait, it waits for room for several items, and so wakes less often.
      if (weight_ >= capacity_) changed_.wait(lock, [this] { return stopping_ || has_drained(); });
      note_progress();
    }

    void push(Item item, int64_t weight) {
      const std::scoped_lock lock(mutex_);
      items_.emplace_back(std::move(item), weight);
      weight_ += weight;
      changed_.notify_all();
    }

    /// An item that its user is done with, whose memory can serve again.
    Item take_spare() {
      const std::scoped_lock lock(mutex_);
      if (spares_.empty()) return {};
      Item spare = std::move(spares_.back());
      spares_.pop_back();
      return spare;
    }

   private:
    friend ReadAhead;
    bool has_drained() const { return 4 * weight_ <= 3 * capacity_; }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::pair<Item, int64_t>> items_;
    std::vector<Item> spares_;
    int64_t capacity_ = 0;
    int64_t weight_ = 0;
    bool ended_ = false;
    std::exception_ptr failure_;
    std::atomic<bool> stopping_ = false;
    std::atomic<int64_t> progress_ = 0;
  };

  /// `produce` must own all that it uses.
  ReadAhead(int64_t capacity, double timeout_seconds, std::function<void(Queue&)> produce)
      : timeout_seconds_(timeout_seconds) {
    queue_->capacity_ = capacity;
    thread_ = std::thread([queue = queue_, produce = std::move(produce)] {
      std::exception_ptr caught;
      try {
        produce(*queue);
      } catch (const std::exception&) {
        caught = std::current_exception();
      }
      const std::scoped_lock lock(queue->mutex_);
      queue->failure_ = caught;
      queue->ended_ = true;
      queue->changed_.notify_all();
    });
  }
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;

  ~ReadAhead() {
    std::unique_lock lock(queue_->mutex_);
    queue_->stopping_ = true;
    queue_->changed_.notify_all();
    const bool ended =
        queue_->changed_.wait_for(lock, std::chrono::seconds(1), [this] { return queue_->ended_; });
    lock.unlock();
    ended ? thread_.join() : thread_.detach();
  }

  /// Returns whether an item has come by that time. What the thread has thrown comes after its last
  /// item. If it makes no progress for the timeout, this throws ReadingStall.
  bool await(std::chrono::steady_clock::time_point until) {
    Queue& queue = *queue_;
    std::unique_lock lock(queue.mutex_);
    const auto is_due = [&] { return !queue.items_.empty() || queue.ended_; };
    if (!is_due() && !queue.changed_.wait_until(lock, until, is_due)) {
      const int64_t progress = queue.progress_;
      if (std::exchange(progress_seen_, progress) != progress)
        deadline_ = deadline_in(timeout_seconds_);
      if (std::chrono::steady_clock::now() < deadline_) return false;
      throw ReadingStall(fmt::format("the data files gave nothing for {} s", timeout_seconds_));
    }
    progress_seen_ = -1;
    if (!queue.items_.empty()) return true;
    if (queue.failure_) std::rethrow_exception(queue.failure_);
    throw std::out_of_range("the reader has given all its batches");
  }

  /// Takes the item that `await` has seen.
  Item pop() {
    const std::scoped_lock lock(queue_->mutex_);
    auto [item, weight] = std::move(queue_->items_.front());
    queue_->items_.pop_front();
    queue_->weight_ -= weight;
    if (queue_->has_drained()) queue_->changed_.notify_all();
    return std::move(item);
  }

  void give_back(Item spare) {
    const std::scoped_lock lock(queue_->mutex_);
    queue_->spares_.push_back(std::move(spare));
  }

 private:
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  double timeout_seconds_;
  std::thread thread_;
  /// While the user waits: the progress so far, and when it gives up without more.
  int64_t progress_seen_ = -1;
  std::chrono::steady_clock::time_point deadline_;
};

}  // namespace tbe
