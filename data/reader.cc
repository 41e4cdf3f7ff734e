#include "data/reader.h"

#include <algorithm>

#include "data/packed.h"

namespace tbe {

int64_t Course::first_place(int64_t batch) const {
  const int64_t batches = batches_per_epoch(job, dataset);
  return batch / batches * dataset.size() + batch % batches * job.train.batch_size;
}

int64_t Course::first_place(int64_t batch, int of_rank) const {
  const int64_t first = first_place(batch);
  return first + (first_place(batch + 1) - first) * of_rank / ranks;
}

Shuffle Course::shuffle(int64_t epoch) const {
  constexpr int64_t kUsualWindow = 1 << 18;
  const int64_t window = job.train.shuffle_window > 0 ? job.train.shuffle_window
                         : dataset.is_mapped()        ? dataset.size()
                                                      : kUsualWindow;
  return {job.embeddings.seed, epoch, dataset.size(), window};
}

std::unique_ptr<Reader> make_reader(const Job& job, const Dataset& dataset, const Pass& pass,
                                    const Ranks& ranks) {
  const Course course{job, dataset, pass, ranks.rank, ranks.size};
  return dataset.is_mapped() ? make_mapped_reader(course) : make_block_reader(course, ranks);
}

// Ranks read side by side only if each can hold a whole block until its turn comes.
int64_t read_ahead_bytes(const Job& job, int ranks) {
  const double batch = PackedShape(job, 0).usual_bytes * static_cast<double>(job.train.batch_size);
  return static_cast<int64_t>(ranks == 1 ? std::max(0x1p20, (Reader::kSlots - 1) * batch)
                                         : std::clamp(16 * batch, 0x1p22, 0x1p28));
}

// It holds the window in use and the next. A sample's place and address take 16 more bytes.
double block_reader_bytes(const Job& job, int ranks) {
  const auto window = static_cast<double>(job.train.shuffle ? job.train.shuffle_window : 0);
  return static_cast<double>(read_ahead_bytes(job, ranks)) +
         2 * window * (PackedShape(job, 0).usual_bytes + 16) /
             std::min<double>(ranks, Shuffle::kStripes);
}

}  // namespace tbe
