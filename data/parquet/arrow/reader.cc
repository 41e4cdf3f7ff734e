#include <arrow/array.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/float16.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/string.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <array>

#include "data/parquet/arrow/arrow.h"

namespace tbe {
namespace {

using arrow::Type;

ValueType type_of(const arrow::DataType& type) {
  if (type.id() == Type::UINT64) return ValueType::kUnsigned;
  if (arrow::is_integer(type)) return ValueType::kInteger;
  if (arrow::is_decimal(type)) return ValueType::kDecimal;
  switch (type.id()) {
    case Type::BOOL:
      return ValueType::kBoolean;
    case Type::DATE32:
      return ValueType::kDate;
    case Type::TIMESTAMP:
      return ValueType::kTime;
    case Type::HALF_FLOAT:
    case Type::FLOAT:
      return ValueType::kFloat;
    case Type::DOUBLE:
      return ValueType::kDouble;
    case Type::NA:
    case Type::STRING:
    case Type::BINARY:
    case Type::FIXED_SIZE_BINARY:
      return ValueType::kText;
    default:
      return ValueType::kUnusable;
  }
}

int64_t ticks_per_second(arrow::TimeUnit::type unit) {
  return std::array{1, 1000, 1'000'000, 1'000'000'000}.at(unit);
}

ParquetColumn describe(const arrow::Field& field) {
  const bool is_list = field.type()->id() == Type::LIST;
  const arrow::DataType& type = is_list ? *field.type()->field(0)->type() : *field.type();
  ParquetColumn column{field.name(), type_of(type), is_list};
  column.type_name = field.type()->ToString();
  if (const auto* time = dynamic_cast<const arrow::TimestampType*>(&type)) {
    column.ticks_per_second = ticks_per_second(time->unit());
    column.has_time_zone = !time->timezone().empty();
  }
  return column;
}

// Sixteen bytes are written as a UUID is.
std::string hex_text(std::string_view bytes) {
  std::string text = arrow::internal::AsciiToLower(arrow::HexEncode(bytes));
  if (bytes.size() != 16) return text;
  for (const size_t at : {20, 16, 12, 8}) text.insert(at, "-");
  return text;
}

template <class Array, class Value>
void fill(const arrow::Array& array, std::vector<Value>& values, const auto& value_at) {
  values.resize(array.length());
  const auto& typed = static_cast<const Array&>(array);
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number
  for (int64_t i = 0; i < array.length(); ++i) values[i] = static_cast<Value>(value_at(typed, i));
}

void convert_texts(const arrow::Array& array, ParquetValues& values) {
  const auto keep = [&](std::string text) {
    return std::string_view(values.owned.emplace_back(std::move(text)));
  };
  const auto bytes_at = [&](const auto& typed, int64_t i) {
    const std::string_view bytes = typed.GetView(i);
    return typed.IsNull(i) || arrow::util::ValidateUTF8(bytes) ? bytes : keep(hex_text(bytes));
  };
  const auto digits_at = [&](const auto& typed, int64_t i) { return keep(typed.FormatValue(i)); };
  switch (array.type_id()) {
    case Type::STRING:
      return fill<arrow::StringArray>(
          array, values.texts, [](const auto& typed, int64_t i) { return typed.GetView(i); });
    case Type::BINARY:
      return fill<arrow::BinaryArray>(array, values.texts, bytes_at);
    case Type::FIXED_SIZE_BINARY:
      return fill<arrow::FixedSizeBinaryArray>(array, values.texts, bytes_at);
    case Type::DECIMAL128:
      return fill<arrow::Decimal128Array>(array, values.texts, digits_at);
    case Type::DECIMAL256:
      return fill<arrow::Decimal256Array>(array, values.texts, digits_at);
    default:  // a column of nothing but nulls
      values.texts.assign(array.length(), {});
  }
}

void convert_values(const arrow::Array& array, ParquetValues& values) {
  values.owned.clear();
  values.is_null.assign(array.length(), 0);
  if (array.null_count() > 0) {
    for (int64_t i = 0; i < array.length(); ++i) values.is_null[i] = array.IsNull(i) ? 1 : 0;
  }
  const auto plain = [](const auto& typed, int64_t i) { return typed.Value(i); };
  const auto half = [](const auto& typed, int64_t i) {
    return arrow::util::Float16::FromBits(typed.Value(i)).ToFloat();
  };
  switch (array.type_id()) {
      // clang-format off
    case Type::BOOL: return fill<arrow::BooleanArray>(array, values.integers, plain);
    case Type::INT8: return fill<arrow::Int8Array>(array, values.integers, plain);
    case Type::INT16: return fill<arrow::Int16Array>(array, values.integers, plain);
    case Type::INT32: return fill<arrow::Int32Array>(array, values.integers, plain);
    case Type::INT64: return fill<arrow::Int64Array>(array, values.integers, plain);
    case Type::UINT8: return fill<arrow::UInt8Array>(array, values.integers, plain);
    case Type::UINT16: return fill<arrow::UInt16Array>(array, values.integers, plain);
    case Type::UINT32: return fill<arrow::UInt32Array>(array, values.integers, plain);
    case Type::UINT64: return fill<arrow::UInt64Array>(array, values.integers, plain);
    case Type::DATE32: return fill<arrow::Date32Array>(array, values.integers, plain);
    case Type::TIMESTAMP: return fill<arrow::TimestampArray>(array, values.integers, plain);
    case Type::HALF_FLOAT: return fill<arrow::HalfFloatArray>(array, values.reals, half);
    case Type::FLOAT: return fill<arrow::FloatArray>(array, values.reals, plain);
    case Type::DOUBLE: return fill<arrow::DoubleArray>(array, values.reals, plain);
    default: return convert_texts(array, values);
      // clang-format on
  }
}

class ArrowReader final : public ParquetReader {
 public:
  explicit ArrowReader(const std::string& path) {
    // Neither a row group nor a column of one is ever in memory whole.
    parquet::ReaderProperties pages(arrow::system_memory_pool());
    pages.enable_buffered_stream();
    pages.set_buffer_size(64 << 10);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties arrays(false);
    arrays.set_pre_buffer(false);
    arrays.set_batch_size(8192);
    arrays.set_arrow_extensions_enabled(false);
    arrays.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);

    std::unique_ptr file = parquet::ParquetFileReader::OpenFile(path, false, pages);
    // Only the writer's own schema tells a duration from an integer.
    std::shared_ptr<arrow::Schema> written;
    check(parquet::arrow::FromParquetSchema(file->metadata()->schema(), arrays,
                                            file->metadata()->key_value_metadata(), &written));
    for (const auto& field : written->fields()) {
      const arrow::DataType& type = *field->type();
      const auto* duration = dynamic_cast<const arrow::DurationType*>(
          arrow::is_list_like(type.id()) ? type.field(0)->type().get() : &type);
      streams_.push_back(
          {.ticks_of_duration = duration == nullptr ? 0 : ticks_per_second(duration->unit())});
    }
    // Without the types that the writer's arrays had, dictionaries, views and all kinds of lists
    // come as the plain types that Parquet has stored.
    if (const auto& notes = file->metadata()->key_value_metadata();
        notes && notes->Contains("ARROW:schema"))
      check(const_cast<arrow::KeyValueMetadata&>(*notes).Delete("ARROW:schema"));
    file_ = checked(
        parquet::arrow::FileReader::Make(arrow::system_memory_pool(), std::move(file), arrays));
  }

  std::vector<ParquetColumn> columns() const override {
    std::vector<ParquetColumn> all;
    for (const parquet::arrow::SchemaField& field : fields()) all.push_back(describe(*field.field));
    for (size_t i = 0; i < all.size(); ++i) {
      if (streams_[i].ticks_of_duration > 0) all[i].type = ValueType::kDouble;
    }
    return all;
  }

  std::vector<int64_t> row_groups() const override {
    std::vector<int64_t> rows(file_->num_row_groups());
    for (int i = 0; i < std::ssize(rows); ++i) rows[i] = metadata()->RowGroup(i)->num_rows();
    return rows;
  }

  std::string footer() const override { return metadata()->SerializeToString(); }
  bool holds_scores() const override { return metadata()->created_by() == kScoresCreator; }

  void start(size_t column, int row_group) override {
    const parquet::arrow::SchemaField* leaf = &fields()[column];
    while (!leaf->is_leaf()) leaf = &leaf->children.at(0);
    streams_[column] = {.ticks_of_duration = streams_[column].ticks_of_duration};
    streams_[column].batches =
        checked(file_->GetRecordBatchReader({row_group}, {leaf->column_index}));
  }

  int64_t advance(size_t column) override {
    Stream& stream = streams_[column];
    const std::shared_ptr<arrow::RecordBatch> batch = checked(stream.batches->Next());
    if (!batch) throw std::runtime_error("it has fewer rows than its row group");
    stream.rows = batch->column(0);
    return batch->num_rows();
  }

  void convert(size_t column, ParquetValues& values) const override {
    const arrow::Array& rows = *streams_[column].rows;
    const auto* lists = dynamic_cast<const arrow::ListArray*>(&rows);
    if (lists != nullptr)
      values.offsets.assign(lists->raw_value_offsets(),
                            lists->raw_value_offsets() + rows.length() + 1);
    convert_values(lists == nullptr ? rows : *lists->values(), values);
    if (const auto ticks = static_cast<double>(streams_[column].ticks_of_duration); ticks > 0) {
      values.reals.assign(values.integers.begin(), values.integers.end());
      for (double& value : values.reals) value /= ticks;
    }
  }

 private:
  struct Stream {
    std::unique_ptr<arrow::RecordBatchReader> batches{};
    std::shared_ptr<arrow::Array> rows{};
    /// Those in a second, if the column holds durations.
    int64_t ticks_of_duration = 0;
  };

  const std::vector<parquet::arrow::SchemaField>& fields() const {
    return file_->manifest().schema_fields;
  }
  std::shared_ptr<parquet::FileMetaData> metadata() const {
    return file_->parquet_reader()->metadata();
  }

  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::vector<Stream> streams_;
};

std::unique_ptr<ParquetReader> open_with_arrow(const std::string& path) {
  return std::make_unique<ArrowReader>(path);
}

}  // namespace
}  // namespace tbe

const tbe::ParquetModule* tbe_parquet_module() {
  static constexpr tbe::ParquetModule kModule = {tbe::open_with_arrow, tbe::create_with_arrow};
  arrow::util::InitializeUTF8();
  return &kModule;
}
