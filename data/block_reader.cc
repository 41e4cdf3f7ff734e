#include <deque>

#include "data/packed.h"
#include "data/parcels.h"

namespace tbe {
namespace {

class BlockReader final : public Reader {
 public:
  BlockReader(const Course& course, Ranks ranks)
      : course_(course),
        ranks_(std::move(ranks)),
        shape_(course.job, course.dataset.wanted.keys.size()),
        batch_(course.pass.done),
        ahead_(read_ahead_bytes(course.job, course.ranks),
               course.job.embeddings.runtime.timeout_seconds,
               [course](auto& queue) { pack_parcels(course, queue); }) {}

  bool await(double seconds) override {
    const auto deadline = deadline_in(seconds);
    while (parcels_.empty() || parcels_.back().end < course_.first_place(batch_ + 1)) {
      if (!ahead_.await(deadline)) return false;
      parcels_.push_back(ahead_.pop());
    }
    return true;
  }

  const Samples& next() override {
    while (!await(0.1)) {
    }
    const int64_t own_first = course_.first_place(batch_, ranks_.rank);
    own_.resize(course_.first_place(batch_, ranks_.rank + 1) - own_first);
    Ranks::Texts parts(ranks_.size);
    size_t parcel = 0;
    for (int rank = 0; rank < ranks_.size; ++rank) {
      take_up_to(course_.first_place(batch_, rank + 1), parcel, [&](const Parcel::Entry& entry) {
        if (rank == ranks_.rank) {
          own_[entry.place - own_first] = entry.sample;
        } else {
          parts[rank].append(entry.sample, PackedHead::of(entry.sample).bytes);
        }
      });
    }
    if (ranks_.size > 1) parts = ranks_.exchange(std::move(parts));
    for (const std::string& part : parts) {
      for (const char* sample = part.data(); sample < part.data() + part.size();) {
        const PackedHead head = PackedHead::of(sample);
        own_[head.place - own_first] = std::exchange(sample, sample + head.bytes);
      }
    }
    unpack(shape_, own_, samples_);
    samples_.global_count = course_.first_place(batch_ + 1) - course_.first_place(batch_);
    parcels_.erase(parcels_.begin(), parcels_.begin() + static_cast<int64_t>(parcel));
    ++batch_;
    return samples_;
  }

 private:
  // Moves on through the entries below this place. `parcel` counts the parcels that are used up.
  void take_up_to(int64_t end, size_t& parcel, const auto& take) {
    for (; parcel < parcels_.size(); ++parcel, taken_ = 0) {
      const std::vector<Parcel::Entry>& entries = parcels_[parcel].entries;
      for (; taken_ < entries.size() && entries[taken_].place < end; ++taken_) {
        constexpr size_t kPrefetched = 8;
        __builtin_prefetch(entries[std::min(taken_ + kPrefetched, entries.size() - 1)].sample);
        take(entries[taken_]);
      }
      if (parcels_[parcel].end > end) return;
    }
  }

  Course course_;
  Ranks ranks_;
  PackedShape shape_;
  int64_t batch_;
  ReadAhead<Parcel> ahead_;
  std::deque<Parcel> parcels_;
  /// The entries of the first parcel that earlier batches have had.
  size_t taken_ = 0;
  std::vector<const char*> own_;
  Samples samples_;
};

}  // namespace

std::unique_ptr<Reader> make_block_reader(const Course& course, const Ranks& ranks) {
  return std::make_unique<BlockReader>(course, ranks);
}

}  // namespace tbe
