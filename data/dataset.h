// Data files as one numbered sequence of samples.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "config/job.h"
#include "data/columns.h"
#include "data/records.h"

namespace tbe {

struct DataFile {
  /// Samples from one mark to the next.
  static constexpr int64_t kMarkDistance = 1 << 16;

  std::string path;
  Columns columns;
  /// Its samples are numbers [begin, end) of the sequence.
  int64_t begin = 0;
  int64_t end = 0;
  /// Where its first sample starts, and so on at the distance above.
  std::vector<Position> marks;
  /// Of the samples there.
  uint64_t fingerprint = 0;
};

/// Samples [begin, end) of some files.
struct Dataset {
  std::shared_ptr<const std::vector<DataFile>> files;
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  /// Tells it from other data, and stays the same if the files move or a row or two is mended.
  uint64_t fingerprint() const;
};

struct JobData {
  Dataset train;
  /// Empty if the job does not evaluate.
  Dataset eval;
};

/// The counting pass: reads every file once, and checks its columns but not its cells.
/// `on_read` is called for each block.
JobData open_data(const Job& job, const std::function<void()>& on_read = [] {});

/// Finds samples by number. It is fastest when the numbers rise.
class Cursor {
 public:
  Cursor(Dataset dataset, std::function<void()> on_read)
      : dataset_(std::move(dataset)), on_read_(std::move(on_read)) {}

  /// Stands at the dataset's `sample`-th record.
  Records& go_to(int64_t sample);
  const Columns& columns() const { return file_->columns; }

 private:
  Dataset dataset_;
  std::function<void()> on_read_;
  const DataFile* file_ = nullptr;
  std::unique_ptr<Records> records_;
  /// The sample that `records_` gives next.
  int64_t next_ = 0;
};

}  // namespace tbe
