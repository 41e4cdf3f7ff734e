#include "data/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/poll.h"
#include "data/cursor.h"
#include "data/shuffle.h"
#include "tbe/error.h"

namespace tbe {

// The thread shares in it, so that one that is stuck in a read can be left behind.
struct Reader::Shared {
  Job job;
  Dataset dataset;
  Options options;

  std::array<Samples, kSlots> slots{};
  std::mutex mutex{};
  std::condition_variable changed{};
  int64_t filled = 0;
  int64_t taken = 0;
  bool ended = false;
  std::exception_ptr failure{};
  std::atomic<bool> stopping = false;
  std::atomic<int64_t> blocks_read = 0;

  void run() {
    std::exception_ptr caught;
    try {
      fill_all();
    } catch (const std::exception&) {
      caught = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    failure = caught;
    ended = true;
    changed.notify_all();
  }

  void fill_all() {
    std::vector<int64_t> numbers;
    Cursor cursor(job, dataset, options.shuffles, [this] {
      ++blocks_read;
      if (stopping) throw SystemError("the reader was stopped");
    });
    for (int64_t batch = 0; batch < options.batches - options.done && !stopping; ++batch) {
      try {
        fill(options.done + batch, cursor, numbers, slots[batch % kSlots]);
      } catch (const InputError&) {
        cursor.check_files();  // which may know the cause
        throw;
      }
      cursor.check_files();
      std::unique_lock lock(mutex);
      ++filled;
      changed.notify_all();
      changed.wait(lock, [this] { return stopping || filled + 1 < taken + kSlots; });
    }
  }

  void fill(int64_t batch, Cursor& cursor, std::vector<int64_t>& numbers, Samples& samples) const {
    const int64_t batches = batches_per_epoch(job, dataset);
    const Shuffle shuffle(job.embeddings.seed, batch / batches, dataset.size());
    const int64_t first = batch % batches * job.train.batch_size;
    samples.global_count = std::min(job.train.batch_size, dataset.size() - first);
    const int64_t begin = first + samples.global_count * options.rank / options.ranks;
    const int64_t end = first + samples.global_count * (options.rank + 1) / options.ranks;
    numbers.clear();
    for (int64_t place = begin; place < end; ++place)
      numbers.push_back(options.shuffles ? shuffle.sample_at(place) : place);
    cursor.read(numbers, samples);
  }
};

Reader::Reader(const Job& job, const Dataset& dataset, const Options& options)
    : shared_(new Shared{job, dataset, options}), thread_([shared = shared_] { shared->run(); }) {}

Reader::~Reader() {
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  shared_->changed.notify_all();
  const bool ended =
      shared_->changed.wait_for(lock, std::chrono::seconds(1), [this] { return shared_->ended; });
  lock.unlock();
  ended ? thread_.join() : thread_.detach();
}

bool Reader::await(double seconds) {
  Shared& shared = *shared_;
  const double timeout = shared.job.embeddings.runtime.timeout_seconds;
  std::unique_lock lock(shared.mutex);
  const auto is_due = [&] { return shared.filled > shared.taken || shared.ended; };
  if (!is_due() && !shared.changed.wait_until(lock, deadline_in(seconds), is_due)) {
    const int64_t blocks = shared.blocks_read;
    if (std::exchange(blocks_seen_, blocks) != blocks) deadline_ = deadline_in(timeout);
    if (std::chrono::steady_clock::now() < deadline_) return false;
    throw Stall(fmt::format("the data files gave nothing for {} s", timeout));
  }
  blocks_seen_ = -1;
  if (shared.filled > shared.taken) return true;
  if (shared.failure) std::rethrow_exception(shared.failure);
  throw std::out_of_range("the reader has given all its batches");
}

const Samples& Reader::next() {
  while (!await(0.1)) {
  }
  const std::scoped_lock lock(shared_->mutex);
  shared_->changed.notify_all();
  return shared_->slots[shared_->taken++ % kSlots];
}

}  // namespace tbe
