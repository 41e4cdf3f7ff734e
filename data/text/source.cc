// Delimited text as a source of samples.

#include "data/source.h"

#include <filesystem>
#include <utility>

#include "config/id_text.h"
#include "data/text/row.h"

namespace tbe {
namespace {

struct TextFile final : DataFile {
  static constexpr int64_t kMarkDistance = 1 << 16;

  std::unique_ptr<Source> open(const Job& job, const Wanted& wanted,
                               const OnRead& on_read) const override;

  Columns columns{};
  /// Where its first sample starts, and where every `kMarkDistance`-th one after that does.
  std::vector<Position> marks;
  /// The offsets of the rows that are skipped.
  std::vector<int64_t> bad_rows;
  FileHashes hashes;
};

class TextSource final : public Source {
 public:
  TextSource(const TextFile& file, const OnRead& on_read) : file_(file), on_read_(on_read) {}

  void add_to(Batcher& batcher, std::span<const int64_t> samples) override {
    for (const int64_t sample : samples) {
      Records& record = record_of(sample);
      auto origin = static_cast<uint64_t>(sample);
      // XXH3 is quickest on up to 128 bytes.
      const std::string_view text = record.text();
      for (size_t at = 0; at < text.size(); at += 128)
        origin =
            XXH3_64bits_withSeed(text.data() + at, std::min<size_t>(128, text.size() - at), origin);
      TextRow(record, file_.columns).add_to(batcher);
      batcher.add_origin(origin);
    }
  }

 private:
  Records& record_of(int64_t sample) {
    if (!records_ || sample < next_) {
      records_.emplace(file_.listed.path, file_.columns.dialect, on_read_,
                       Rereading{.expects = &file_.hashes});
      next_ = -1;
    }
    const int64_t mark = (sample - file_.begin) / TextFile::kMarkDistance;
    if (const int64_t marked = file_.begin + mark * TextFile::kMarkDistance; marked > next_) {
      records_->seek(file_.marks[mark]);
      next_ = marked;
    }
    while (next_ <= sample) {
      if (!records_->next()) refuse_changed_file(file_.listed.path);
      if (!std::ranges::binary_search(file_.bad_rows, records_->position().offset)) ++next_;
    }
    return *records_;
  }

  const TextFile& file_;
  const OnRead& on_read_;
  std::optional<Records> records_;
  /// The sample that `records_` gives next.
  int64_t next_ = 0;
};

std::unique_ptr<Source> TextFile::open(const Job& /*job*/, const Wanted& /*wanted*/,
                                       const OnRead& on_read) const {
  return std::make_unique<TextSource>(*this, on_read);
}

bool has_only_grown(const ListedFile& file, const OnRead& on_read) {
  std::error_code missing;
  if (file.bytes == 0 ||
      std::cmp_less_equal(std::filesystem::file_size(file.path, missing), file.bytes))
    return false;
  FileHashes start;
  ByteStream(file.path, {.records = &start, .most_bytes = file.bytes}).pass_over(on_read);
  return start.whole() == file.hash;
}

// Cells are parsed only if bad rows are to be skipped.
void count_rows(Counting& counting, int64_t most_bytes, TextFile& file) {
  const Job& job = counting.job;
  const OnRead& on_read = counting.on_read;
  Batcher unused(job);
  Records records = open_samples(file.listed.path, file.columns, on_read,
                                 {.records = &file.hashes, .most_bytes = most_bytes});
  while (records.next()) {
    const bool is_mark = (file.end - file.begin) % TextFile::kMarkDistance == 0;
    const std::string_view text = records.text();
    const uint64_t hash =
        is_mark ? XXH3_64bits_withSeed(text.data(), text.size(), file.spot_check) : 0;
    if (job.data.bad_rows == BadRows::kSkip) {
      try {
        unused.clear();
        TextRow(records, file.columns).add_to(unused);
      } catch (const BadRow& bad) {
        counting.skipped.add(bad, records.lines());
        file.bad_rows.push_back(records.position().offset);
        continue;
      }
    }
    ++file.end;
    if (!is_mark) continue;
    file.marks.push_back(records.position());
    file.spot_check = hash;
  }
  file.listed.bytes = file.hashes.bytes;
  file.listed.hash = file.contents = file.signature = file.hashes.whole();
}

}  // namespace

std::shared_ptr<DataFile> count_text(const ListedFile& listed, Counting& counting) {
  const bool has_grown = has_only_grown(listed, counting.on_read);
  if (has_grown) {
    counting.warnings["grown"] =
        printable(listed.path) + " has grown since the run began; its new rows are left out";
  }
  const auto file = std::make_shared<TextFile>();
  file->listed.path = listed.path;
  file->begin = file->end = counting.samples;
  file->columns = find_columns(counting.job, counting.wanted, listed.path);
  if (!file->columns.names.empty())
    count_rows(counting, has_grown ? listed.bytes : INT64_MAX, *file);
  return file;
}

}  // namespace tbe
