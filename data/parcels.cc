#include "data/parcels.h"

#include <algorithm>
#include <array>
#include <optional>

#include "data/cursor.h"
#include "data/packed.h"

namespace tbe {
namespace {

class Packer {
 public:
  Packer(const Course& course, ReadAhead<Parcel>::Queue& queue)
      : course_(course),
        queue_(queue),
        shape_(course.job, course.dataset.wanted.keys.size()),
        blocks_(course.dataset.blocks()),
        first_(course.first_place(course.pass.done)),
        end_(course.first_place(course.pass.batches)),
        inputs_(course.job) {}

  void run() {
    const int64_t samples = course_.dataset.size();
    for (int64_t epoch = first_ / samples; epoch * samples < end_; ++epoch) {
      epoch_begin_ = epoch * samples;
      course_.pass.shuffles ? pack_windows(course_.shuffle(epoch)) : pack_in_order();
    }
  }

 private:
  bool is_own(size_t block_or_stripe) const {
    return static_cast<int>(block_or_stripe % course_.ranks) == course_.rank;
  }

  void pack_in_order() {
    for (size_t block = 0; block + 1 < blocks_.size(); ++block) {
      const int64_t end = std::min(blocks_[block + 1], end_ - epoch_begin_);
      for (int64_t next = std::max(blocks_[block], first_ - epoch_begin_); next < end;) {
        queue_.await_room();
        const int64_t begin = next;
        next = is_own(block) ? std::min(end, next + Cursor::kLongestRun) : end;
        try {
          for (int64_t sample = begin; is_own(block) && sample < next; ++sample)
            want(0, sample, sample);
          read_wanted(0);
        } catch (const InputError&) {
          // The batches before the bad sample can still be trained on.
          if (inputs_.count() < samples_.size()) pack_inputs();
          send(begin + std::ssize(parcel_.entries));
          throw;
        }
        send(next);
      }
    }
  }

  void pack_windows(const Shuffle& shuffle) {
    for (int64_t window = shuffle.window_of(std::max<int64_t>(0, first_ - epoch_begin_));
         window < shuffle.windows() && epoch_begin_ + shuffle.begin_of(window) < end_; ++window) {
      queue_.await_room();
      const int64_t end = shuffle.begin_of(window + 1);
      const auto read = [&](size_t cursor, int64_t first, int64_t limit, int64_t stride) {
        for (int64_t member = first; member < limit; member += stride)
          want(cursor, shuffle.sample_of(member), shuffle.place_of(member));
        read_wanted(cursor);
      };
      if (shuffle.windows() == 1) {
        for (size_t block = course_.rank; block + 1 < blocks_.size(); block += course_.ranks)
          read(0, blocks_[block], blocks_[block + 1], 1);
      } else {
        for (int stripe = course_.rank; stripe < Shuffle::kStripes; stripe += course_.ranks)
          read(stripe, shuffle.begin_of(window) + stripe, end, Shuffle::kStripes);
      }
      std::ranges::sort(parcel_.entries, {}, &Parcel::Entry::place);
      send(end);
    }
  }

  // Gathers samples into a run whose numbers rise. `place` counts from the epoch's start.
  void want(size_t cursor, int64_t sample, int64_t place) {
    place += epoch_begin_;
    if (place < first_ || place >= end_) return;
    if (std::ssize(samples_) == Cursor::kLongestRun ||
        (!samples_.empty() && sample < samples_.back()))
      read_wanted(cursor);
    samples_.push_back(sample);
    places_.push_back(place);
  }

  void read_wanted(size_t cursor) {
    if (samples_.empty()) return;
    std::optional<Cursor>& own = cursors_[cursor];
    if (!own) own.emplace(course_.job, course_.dataset, false, [this] { queue_.note_progress(); });
    own->add_to(inputs_, samples_);
    pack_inputs();
  }

  void pack_inputs() {
    features_.take(course_.job, inputs_);
    const std::vector<char>& run = parcel_.runs.emplace_back(pack(shape_, features_, places_));
    for (const char* sample = run.data(); sample < run.data() + run.size();) {
      const PackedHead head = PackedHead::of(sample);
      parcel_.entries.push_back({head.place, std::exchange(sample, sample + head.bytes)});
    }
    samples_.clear();
    places_.clear();
  }

  void send(int64_t end) {
    size_t bytes = sizeof(Parcel);
    for (const std::vector<char>& run : parcel_.runs) bytes += run.size();
    parcel_.end = epoch_begin_ + end;
    queue_.push(std::exchange(parcel_, {}), static_cast<int64_t>(bytes));
  }

  const Course& course_;
  ReadAhead<Parcel>::Queue& queue_;
  PackedShape shape_;
  std::vector<int64_t> blocks_;
  /// The places that the pass covers, and the first of the present epoch.
  int64_t first_;
  int64_t end_;
  int64_t epoch_begin_ = 0;

  /// Each stripe has one, so that it reads straight on from window to window.
  std::array<std::optional<Cursor>, Shuffle::kStripes> cursors_;
  std::vector<int64_t> samples_;
  std::vector<int64_t> places_;
  Inputs inputs_;
  Features features_;
  Parcel parcel_;
};

}  // namespace

void pack_parcels(const Course& course, ReadAhead<Parcel>::Queue& queue) {
  if (course.pass.done < course.pass.batches) Packer(course, queue).run();
}

}  // namespace tbe
