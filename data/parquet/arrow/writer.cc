#include <arrow/array/builder_base.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/table_builder.h>
#include <parquet/arrow/writer.h>

#include <cmath>
#include <utility>

#include "data/parquet/arrow/arrow.h"

namespace tbe {
namespace {

std::shared_ptr<arrow::DataType> arrow_type_of(const ParquetColumn& column) {
  const auto unit =
      static_cast<arrow::TimeUnit::type>(std::lround(std::log10(column.ticks_per_second) / 3));
  switch (column.is_list ? ValueType::kText : column.type) {
    case ValueType::kInteger:
      return arrow::int64();
    case ValueType::kUnsigned:
      return arrow::uint64();
    case ValueType::kBoolean:
      return arrow::boolean();
    case ValueType::kDate:
      return arrow::date32();
    case ValueType::kTime:
      return arrow::timestamp(unit, column.has_time_zone ? "UTC" : "");
    case ValueType::kFloat:
      return arrow::float32();
    case ValueType::kDouble:
      return arrow::float64();
    default:
      return arrow::utf8();
  }
}

// It gathers bytes for its owner to take, so that no exception has to pass through Arrow.
class Bytes final : public arrow::io::OutputStream {
 public:
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return written_; }
  arrow::Status Write(const void* data, int64_t bytes) override {
    gathered_.append(static_cast<const char*>(data), bytes);
    written_ += bytes;
    return arrow::Status::OK();
  }

  std::string take() { return std::exchange(gathered_, {}); }

 private:
  std::string gathered_;
  int64_t written_ = 0;
};

class ArrowWriter final : public ParquetWriter {
 public:
  ArrowWriter(const std::vector<ParquetColumn>& columns, ParquetModule::Write write)
      : write_(std::move(write)) {
    arrow::FieldVector fields;
    for (const ParquetColumn& column : columns)
      fields.push_back(arrow::field(column.name, arrow_type_of(column)));
    rows_ = checked(
        arrow::RecordBatchBuilder::Make(arrow::schema(fields), arrow::system_memory_pool()));
    parquet::WriterProperties::Builder properties;
    properties.created_by(kScoresCreator)
        ->compression(arrow::Compression::SNAPPY)
        ->max_row_group_length(1 << 18);
    file_ = checked(parquet::arrow::FileWriter::Open(*rows_->schema(), arrow::system_memory_pool(),
                                                     bytes_, properties.build()));
  }

  void add(std::span<const std::string> keys, std::span<const float> scores) override {
    const int columns = rows_->num_fields() - 1;
    for (size_t i = 0; i < keys.size(); ++i) {
      arrow::ArrayBuilder& builder = *rows_->GetField(static_cast<int>(i % columns));
      check(keys[i].empty()
                ? builder.AppendNull()
                : builder.AppendScalar(*checked(arrow::Scalar::Parse(builder.type(), keys[i]))));
    }
    check(rows_->GetFieldAs<arrow::FloatBuilder>(columns)->AppendValues(scores.data(),
                                                                        std::ssize(scores)));
    check(file_->WriteRecordBatch(*checked(rows_->Flush())));
    write_(bytes_->take());
  }

  void finish() override {
    check(file_->Close());
    write_(bytes_->take());
  }

 private:
  ParquetModule::Write write_;
  std::shared_ptr<Bytes> bytes_ = std::make_shared<Bytes>();
  std::unique_ptr<arrow::RecordBatchBuilder> rows_;
  std::unique_ptr<parquet::arrow::FileWriter> file_;
};

}  // namespace

std::unique_ptr<ParquetWriter> create_with_arrow(const std::vector<ParquetColumn>& columns,
                                                 ParquetModule::Write write) {
  return std::make_unique<ArrowWriter>(columns, std::move(write));
}

}  // namespace tbe
