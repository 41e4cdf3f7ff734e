// What the Parquet module offers. It alone links Apache Arrow, and is loaded when a Parquet file is
// first met. So this interface has plain types, into which all of Arrow's are sorted.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tbe {

enum class ValueType {
  // These are held as integers. A date counts days from 1970, and a time ticks.
  kInteger,
  kUnsigned,
  kBoolean,
  kDate,
  kTime,
  // These are held as reals.
  kFloat,
  kDouble,
  // These are held as texts.
  kDecimal,
  kText,
  kUnusable
};

struct ParquetColumn {
  std::string name;
  /// For a list, the type of its elements.
  ValueType type = ValueType::kText;
  bool is_list = false;
  int64_t ticks_per_second = 1;
  bool has_time_zone = false;
  /// Arrow's name of the type, for messages.
  std::string type_name = "string";
};

/// The values of one column in some rows.
struct ParquetValues {
  /// For a list, where each row's values start, and where the last row's end.
  std::vector<int64_t> offsets{};
  std::vector<uint8_t> is_null{};
  std::vector<int64_t> integers{};
  std::vector<double> reals{};
  std::vector<std::string_view> texts{};
  /// It holds those of the texts that Arrow does not.
  std::deque<std::string> owned{};
};

/// All failures throw a std::exception.
class ParquetReader {
 public:
  virtual ~ParquetReader() = default;

  virtual std::vector<ParquetColumn> columns() const = 0;
  /// The number of rows in each row group.
  virtual std::vector<int64_t> row_groups() const = 0;
  /// The file's own description, which has the size and the statistics of each of its parts.
  virtual std::string footer() const = 0;
  virtual bool holds_scores() const = 0;

  /// Goes to the start of a row group in one column.
  virtual void start(size_t column, int row_group) = 0;
  /// Moves on to the column's next rows, and returns their number, which is the same in any column.
  virtual int64_t advance(size_t column) = 0;
  /// The values of those rows. Their texts last until the next `advance`.
  virtual void convert(size_t column, ParquetValues& values) const = 0;
};

class ParquetWriter {
 public:
  virtual ~ParquetWriter() = default;
  /// `keys` is [sample, column], as text. An empty one is null.
  virtual void add(std::span<const std::string> keys, std::span<const float> scores) = 0;
  virtual void finish() = 0;
};

struct ParquetModule {
  using Write = std::function<void(std::string_view)>;

  std::unique_ptr<ParquetReader> (*open)(const std::string& path);
  /// The last column is the scores'.
  std::unique_ptr<ParquetWriter> (*create)(const std::vector<ParquetColumn>& columns, Write write);
};

}  // namespace tbe

extern "C" [[gnu::visibility("default")]] const tbe::ParquetModule* tbe_parquet_module();
