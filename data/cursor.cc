#include "data/cursor.h"

#include <algorithm>
#include <utility>

namespace tbe {

Cursor::Cursor(const Job& job, Dataset dataset, bool jumps, OnRead on_read)
    : job_(job),
      dataset_(std::move(dataset)),
      jumps_(jumps),
      on_read_(std::move(on_read)),
      batcher_(job),
      sources_(dataset_.files.size()) {}

void Cursor::read(std::span<const int64_t> samples, Samples& batch) {
  // A run of this many samples stays in the processor's cache.
  constexpr int64_t kLongestRun = 1024;
  sorted_.assign(samples.begin(), samples.end());
  places_.clear();
  if (!std::ranges::is_sorted(sorted_)) {
    std::ranges::sort(sorted_);
    for (const int64_t sample : samples)
      places_.push_back(std::ranges::lower_bound(sorted_, sample) - sorted_.begin());
  }
  for (int64_t& sample : sorted_) sample += dataset_.begin;
  for (std::span<const int64_t> rest = sorted_; !rest.empty();) {
    const auto file = std::ranges::upper_bound(dataset_.files, rest.front(), {}, &DataFile::end);
    const int64_t run =
        std::min(kLongestRun, std::ranges::lower_bound(rest, (*file)->end) - rest.begin());
    on_read_();
    source_of(file - dataset_.files.begin()).add_to(batcher_, rest.first(run));
    rest = rest.subspan(run);
  }
  batcher_.finish(batch, places_);
}

Source& Cursor::source_of(size_t file) {
  OpenFile& wanted = sources_[file];
  if (!std::exchange(wanted.is_unchecked, true)) unchecked_.push_back(file);
  if (wanted.source) return *wanted.source;
  if (open_.size() == (jumps_ ? kMostOpen : 1)) {
    sources_[open_.front()].source.reset();
    open_.pop_front();
  }
  wanted.source = dataset_.files[file]->open(job_, dataset_.wanted, on_read_);
  open_.push_back(file);
  return *wanted.source;
}

void Cursor::check_files() {
  for (const size_t file : unchecked_) {
    dataset_.files[file]->check_unchanged();
    sources_[file].is_unchecked = false;
  }
  if (reads_.failed()) {
    throw SystemError("the disk failed to read a sample shard, such as " +
                      printable(dataset_.files[unchecked_.back()]->listed.path));
  }
  unchecked_.clear();
}

}  // namespace tbe
