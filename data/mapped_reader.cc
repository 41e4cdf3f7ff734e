#include <algorithm>
#include <optional>

#include "data/cursor.h"
#include "data/features.h"
#include "data/read_ahead.h"
#include "data/reader.h"

namespace tbe {
namespace {

// It reads the samples of a batch in the order of their numbers.
void read_own_samples(const Course& course, ReadAhead<Samples>::Queue& queue) {
  Cursor cursor(course.job, course.dataset, course.pass.shuffles, [&] { queue.note_progress(); });
  Inputs inputs(course.job);
  Features features;
  std::vector<int64_t> numbers;
  std::vector<int64_t> sorted;
  std::vector<int64_t> order;
  const int64_t batches = batches_per_epoch(course.job, course.dataset);
  std::optional<Shuffle> shuffle;
  for (int64_t batch = course.pass.done; batch < course.pass.batches; ++batch) {
    queue.await_room();
    const int64_t own = batch % batches;
    if (course.pass.shuffles && (!shuffle || own == 0)) shuffle = course.shuffle(batch / batches);
    numbers.clear();
    for (int64_t place = course.first_place(own, course.rank),
                 end = course.first_place(own, course.rank + 1);
         place < end; ++place)
      numbers.push_back(shuffle ? shuffle->sample_at(place) : place);
    sorted = numbers;
    order.clear();
    if (shuffle) {
      std::ranges::sort(sorted);
      for (const int64_t sample : numbers)
        order.push_back(std::ranges::lower_bound(sorted, sample) - sorted.begin());
    }
    cursor.add_to(inputs, sorted);
    features.take(course.job, inputs);
    Samples samples = queue.take_spare();
    features.copy_to(samples, order);
    samples.global_count = course.first_place(own + 1) - course.first_place(own);
    queue.push(std::move(samples), 1);
  }
}

class MappedReader final : public Reader {
 public:
  explicit MappedReader(const Course& course)
      : ahead_(kSlots - 1, course.job.embeddings.runtime.timeout_seconds,
               [course](auto& queue) { read_own_samples(course, queue); }) {}

  bool await(double seconds) override { return ahead_.await(deadline_in(seconds)); }

  const Samples& next() override {
    while (!await(0.1)) {
    }
    ahead_.give_back(std::move(samples_));
    return samples_ = ahead_.pop();
  }

 private:
  ReadAhead<Samples> ahead_;
  Samples samples_;
};

}  // namespace

std::unique_ptr<Reader> make_mapped_reader(const Course& course) {
  return std::make_unique<MappedReader>(course);
}

}  // namespace tbe
