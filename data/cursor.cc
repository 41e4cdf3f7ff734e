#include "data/cursor.h"

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "data/row.h"

namespace tbe {

Cursor::Cursor(const Job& job, Dataset dataset, bool jumps, std::function<void()> on_read)
    : job_(job),
      dataset_(std::move(dataset)),
      jumps_(jumps),
      on_read_(std::move(on_read)),
      mappings_(dataset_.files->size()) {}

void Cursor::add_to(Batcher& batcher, int64_t sample) {
  sample += dataset_.begin;
  if (file_ == nullptr || sample < file_->begin || sample >= file_->end) {
    file_ = &file_of(sample);
    records_.reset();
  }
  auto origin = static_cast<uint64_t>(sample);
  if (file_->is_shard) {
    if (sample % 1024 == 0) on_read_();
    shard_of(*file_).add_to(batcher, sample - file_->begin);
  } else {
    Records& record = record_of(*file_, sample);
    // XXH3 is quickest on up to 128 bytes.
    const std::string_view text = record.text();
    for (size_t at = 0; at < text.size(); at += 128)
      origin =
          XXH3_64bits_withSeed(text.data() + at, std::min<size_t>(128, text.size() - at), origin);
    TextRow(record, file_->columns).add_to(batcher);
  }
  batcher.end_sample(origin);
}

void Cursor::prefetch(int64_t next, int64_t after_next) {
  const DataFile& near = file_of(dataset_.begin + next);
  shard_of(near).prefetch_bags(dataset_.begin + next - near.begin);
  const DataFile& far = file_of(dataset_.begin + after_next);
  shard_of(far).prefetch(dataset_.begin + after_next - far.begin);
}

const DataFile& Cursor::file_of(int64_t sample) const {
  return *std::ranges::upper_bound(*dataset_.files, sample, {}, &DataFile::end);
}

Records& Cursor::record_of(const DataFile& file, int64_t sample) {
  if (!records_ || sample < next_) {
    records_.emplace(file.path, file.columns.dialect, on_read_, Rereading{.expects = &file.hashes});
    next_ = -1;
  }
  const int64_t mark = (sample - file.begin) / DataFile::kMarkDistance;
  if (const int64_t marked = file.begin + mark * DataFile::kMarkDistance; marked > next_) {
    records_->seek(file.marks[mark]);
    next_ = marked;
  }
  while (next_ <= sample) {
    if (!records_->next()) refuse_changed_file(file.path);
    if (!std::ranges::binary_search(file.bad_rows, records_->position().offset)) ++next_;
  }
  return *records_;
}

const SampleShard& Cursor::shard_of(const DataFile& file) {
  const size_t index = &file - dataset_.files->data();
  Mapping& mapping = mappings_[index];
  if (!std::exchange(mapping.is_unchecked, true)) unchecked_.push_back(index);
  if (mapping.shard) return *mapping.shard;
  if (mapped_.size() == (jumps_ ? kMostMapped : 1)) {
    mappings_[mapped_.front()].shard.reset();
    mapped_.pop_front();
  }
  on_read_();
  mapping.shard = std::make_unique<SampleShard>(file.path, job_, dataset_.wanted);
  mapped_.push_back(index);
  if (mapping.shard->size() != file.end - file.begin) refuse_changed_file(file.path);
  return *mapping.shard;
}

void Cursor::check_shards() {
  for (const size_t index : unchecked_) {
    const DataFile& file = (*dataset_.files)[index];
    const uint64_t now = signature_of(file.path);
    if (now != file.signature) refuse_changed_file(file.path, now == 0 ? "gone" : "changed");
    mappings_[index].is_unchecked = false;
  }
  if (reads_.failed())
    throw SystemError("the disk failed to read a shard, such as " + printable(file_->path));
  unchecked_.clear();
}

}  // namespace tbe
