#include "data/cursor.h"

#include <algorithm>
#include <utility>

#include "data/mapped_reads.h"

namespace tbe {

Cursor::Cursor(const Job& job, const Dataset& dataset, bool jumps, OnRead on_read)
    : job_(job),
      dataset_(dataset),
      jumps_(jumps),
      on_read_(std::move(on_read)),
      sources_(dataset.files.size()) {}

void Cursor::add_to(Inputs& inputs, std::span<const int64_t> samples) {
  in_files_.clear();
  for (const int64_t sample : samples) in_files_.push_back(dataset_.number_in_files(sample));
  inputs.key_columns = dataset_.wanted.keys.size();
  unchecked_.clear();
  const MappedReads reads;
  std::exception_ptr bad_sample;
  try {
    for (std::span<const int64_t> rest = in_files_; !rest.empty();) {
      const auto file = std::ranges::upper_bound(dataset_.files, rest.front(), {}, &DataFile::end);
      const int64_t run =
          std::min(kLongestRun, std::ranges::lower_bound(rest, (*file)->end()) - rest.begin());
      on_read_();
      source_of(file - dataset_.files.begin()).add_to(inputs, rest.first(run));
      rest = rest.subspan(run);
    }
  } catch (const InputError&) {
    bad_sample = std::current_exception();
    inputs.keep_whole_samples();
  }
  // A change to a file may be the cause of a bad sample.
  try {
    for (const size_t file : unchecked_) dataset_.files[file]->check_unchanged();
  } catch (const InputError&) {
    inputs.clear();
    throw;
  }
  if (reads.failed()) {
    throw SystemError("the disk failed to read a sample shard, such as " +
                      printable(dataset_.files[unchecked_.back()]->listed.path));
  }
  if (bad_sample) std::rethrow_exception(bad_sample);
}

Source& Cursor::source_of(size_t file) {
  if (unchecked_.empty() || unchecked_.back() != file) unchecked_.push_back(file);
  if (sources_[file]) return *sources_[file];
  if (open_.size() == (jumps_ ? kMostOpen : 1)) {
    sources_[open_.front()].reset();
    open_.pop_front();
  }
  sources_[file] = dataset_.files[file]->open(job_, dataset_.wanted, on_read_);
  open_.push_back(file);
  return *sources_[file];
}

}  // namespace tbe
