// The file that `tbe predict` writes.
#pragma once

#include <memory>
#include <span>

#include "base/output.h"
#include "data/source.h"
#include "worker/predict.h"

namespace tbe {

constexpr std::string_view kScoreColumn = "score";

/// Each rank encodes its samples, and rank 0 writes what they all have encoded.
class ScoreFile {
 public:
  virtual ~ScoreFile() = default;

  /// `keys` is [sample, kept column].
  virtual std::string encode(std::span<const std::string> keys, std::span<const float> scores) = 0;
  /// How many keys have got a ' in front, because a spreadsheet would run them as formulas.
  virtual int64_t guarded() const { return 0; }

  /// Whether the file that is to be replaced, which starts so, holds scores with the same columns.
  virtual bool is_earlier_output(std::string_view start) const = 0;
  /// `file` must outlive this. `data` is the files that are scored.
  virtual void begin(OutputFile& file, const FileList& data) = 0;
  virtual void write(const std::string& encoded) = 0;
  virtual void finish() {}
};

/// A name that ends in .parquet asks for that format, and any other for CSV.
std::unique_ptr<ScoreFile> make_score_file(const PredictOptions& options);

}  // namespace tbe
