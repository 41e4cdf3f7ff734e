// Delimited text as a source of samples.

#include "data/source.h"

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "config/id_text.h"
#include "data/text/row.h"

namespace tbe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AccessPoint, packed, unpacked, bits, window)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileIndex, bytes, blocks, points)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, offset, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Dialect, separator, quotes, encoding)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReadingRules, order, id_text, numbers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NegativeLabel, refused)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CellRules, reading, decimal, stated_decimal, commas_separate,
                                   needs_label, label_is_number, negative)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Places, label, numbers, bags, keys)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Columns, dialect, start, has_header, names, rules, places)

namespace {

struct TextFile final : DataFile {
  void count(Counting& counting) override;
  void count_rows(Counting& counting, int64_t most_bytes);

  nlohmann::json notes() const override { return std::tie(columns, marks, bad_rows, index); }
  void take_notes(const nlohmann::json& notes) override {
    std::tie(columns, marks, bad_rows, index) =
        notes.get<std::tuple<Columns, std::vector<Position>, std::vector<int64_t>, FileIndex>>();
  }

  std::unique_ptr<Source> open(const Job& job, const Wanted& wanted,
                               const OnRead& on_read) const override;
  // Each block is checked against its hash when it is read.
  void check_unchanged() const override {}

  Columns columns{};
  /// Where each of the samples of `starts` is.
  std::vector<Position> marks;
  /// The offsets of the rows that are skipped.
  std::vector<int64_t> bad_rows;
  FileIndex index;
};

class TextSource final : public Source {
 public:
  TextSource(const TextFile& file, const OnRead& on_read)
      : file_(file), on_read_(on_read), rows_(file.columns) {}

  void add_to(Inputs& inputs, std::span<const int64_t> samples) override {
    for (const int64_t sample : samples) {
      Records& record = record_of(sample - file_.begin);
      auto origin = static_cast<uint64_t>(sample);
      // XXH3 is quickest on up to 128 bytes.
      const std::string_view text = record.text();
      for (size_t at = 0; at < text.size(); at += 128)
        origin =
            XXH3_64bits_withSeed(text.data() + at, std::min<size_t>(128, text.size() - at), origin);
      rows_.add_to(inputs, record);
      inputs.origins.push_back(origin);
    }
  }

 private:
  Records& record_of(int64_t sample) {
    if (!records_ || sample < next_) {
      records_.emplace(file_.listed.path, file_.columns.dialect, on_read_,
                       Rereading{.expects = &file_.index});
      next_ = -1;
    }
    if (sample > next_) {
      const auto start = std::ranges::upper_bound(file_.starts, sample) - 1;
      if (*start > next_) records_->seek(file_.marks[start - file_.starts.begin()]);
      next_ = std::max(next_, *start);
    }
    while (next_ <= sample) {
      if (!records_->next()) refuse_changed_file(file_.listed.path);
      if (!std::ranges::binary_search(file_.bad_rows, records_->position().offset)) ++next_;
    }
    return *records_;
  }

  const TextFile& file_;
  const OnRead& on_read_;
  RecordReader rows_;
  std::optional<Records> records_;
  /// The sample of the file that `records_` gives next.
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
  FileIndex start;
  ByteStream(file.path, {.records = &start, .most_bytes = file.bytes}).pass_over(on_read);
  return start.whole() == file.hash;
}

// An access point takes 32 KiB, so their number grows only with the root of the data's size.
int64_t point_distance(int64_t all_bytes) {
  return std::llround(std::max(0x1p19, 256 * std::sqrt(static_cast<double>(all_bytes))));
}

void TextFile::count(Counting& counting) {
  const bool has_grown = has_only_grown(listed, counting.on_read);
  if (has_grown) {
    counting.warnings["grown"] =
        printable(listed.path) + " has grown since the run began; its new rows are left out";
  }
  columns = find_columns(counting.job, counting.wanted, listed.path);
  if (!columns.names.empty()) count_rows(counting, has_grown ? listed.bytes : INT64_MAX);
  listed.bytes = index.bytes;
  listed.hash = signature = columns.names.empty() ? 0 : index.whole();
}

// Cells are parsed only if bad rows are to be skipped.
void TextFile::count_rows(Counting& counting, int64_t most_bytes) {
  constexpr int64_t kSpotDistance = 1 << 16;
  Inputs unused(counting.job);
  RecordReader rows(columns);
  Records records = open_samples(listed.path, columns, counting.on_read,
                                 {&index, nullptr, most_bytes, point_distance(counting.all_bytes)});
  starts.clear();
  while (records.next()) {
    const std::string_view text = records.text();
    const uint64_t hash = samples % kSpotDistance == 0
                              ? XXH3_64bits_withSeed(text.data(), text.size(), spot_check)
                              : spot_check;
    const uint64_t so_far = listed.hashed_samples == 0 || samples < listed.hashed_samples
                                ? XXH3_64bits_withSeed(text.data(), text.size(), hashes.all)
                                : hashes.all;
    const Position position = records.position();
    if (counting.job.data.bad_rows == BadRows::kSkip) {
      try {
        unused.clear();
        rows.add_to(unused, records);
      } catch (const BadRow& bad) {
        counting.skipped.add(bad, records.lines());
        bad_rows.push_back(position.offset);
        continue;
      }
    }
    if (marks.empty() || position.offset >= records.source().next_start(marks.back().offset)) {
      marks.push_back(position);
      starts.push_back(samples);
    }
    spot_check = hash;
    hashes = {samples == 0 ? so_far : hashes.first, so_far};
    ++samples;
  }
}

}  // namespace

std::shared_ptr<DataFile> make_text_file() { return std::make_shared<TextFile>(); }

}  // namespace tbe
