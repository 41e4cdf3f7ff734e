#include "runtime/checkpoint/export.h"

#include <fmt/format.h>

#include "base/text.h"
#include "config/names.h"
#include "runtime/checkpoint/table_reader.h"
#include "runtime/comm/packing.h"

namespace tbe {
namespace {

TensorEntry weight_tensor(const StoredTable& table, Precision precision) {
  constexpr std::array kTypes = {Dtype::kF32, Dtype::kF16, Dtype::kBf16, Dtype::kU8};
  const int64_t extra = precision == Precision::kInt8 ? sizeof(QuantParams) : 0;
  return {"embedding_bags." + table.name + ".weight",
          kTypes.at(static_cast<size_t>(precision)),
          {table.rows, table.dim + extra}};
}

// PyTorch's modules divide by the scale, so a flat row has the scale 1.
void append_int8(std::span<const float> row, std::string& bytes) {
  const auto [least, greatest] = std::ranges::minmax(row);
  QuantParams levels = QuantParams::between(least, greatest);
  if (levels.per_unit() == 0) levels.scale = 1;
  for (const float weight : row) bytes += static_cast<char>(levels.level(weight, {}, 0));
  append(bytes, &levels, 1);
}

// Returns false if the precision cannot hold the row.
bool append_row(std::span<const float> row, Precision precision, std::string& bytes) {
  if (precision == Precision::kFp32) {
    append(bytes, row.data(), row.size());
    return true;
  }
  const float largest =
      precision == Precision::kFp16 ? Fp16Format::kLargest : Bf16Format::kLargest / 2;
  if (!std::ranges::all_of(row, [=](float weight) { return std::abs(weight) <= largest; }))
    return false;
  if (precision == Precision::kInt8) {
    append_int8(row, bytes);
    return true;
  }
  for (const float weight : row) {
    const uint16_t half =
        precision == Precision::kFp16 ? Fp16Format::narrow(weight) : Bf16Format::narrow(weight);
    append(bytes, &half, 1);
  }
  return true;
}

void export_table(TableReader& reader, const StoredTable& table, Precision precision,
                  OutputFile& output) {
  std::vector<float> row(table.dim);
  for (std::string bytes; reader.next(); bytes.clear()) {
    for (int64_t i = 0; i < reader.count(); ++i) {
      reader.copy_weights(i, row.data());
      if (append_row(row, precision, bytes)) continue;
      const int64_t id = table.has_keys() ? reader.keys()[reader.first() + i] : reader.first() + i;
      throw NumericError(
          fmt::format("{} {} of table {} has a weight that {} cannot hold: export it in fp32",
                      table.has_keys() ? "key" : "row", id, quote(table.name), name_of(precision)));
    }
    output.write(bytes);
  }
}

}  // namespace

void export_tables(const Checkpoint& checkpoint, OutputFile& file, Precision precision) {
  const std::vector<StoredTable>& tables = checkpoint.manifest.tables;
  const ChainReaders files = open_verified(checkpoint);
  std::vector<TensorEntry> tensors;
  int64_t bytes = 0;
  // The keys come first, where they are aligned.
  for (const StoredTable& table : tables) {
    if (!table.has_keys()) continue;
    tensors.push_back({"embedding_bags." + table.name + ".keys", Dtype::kI64, {table.rows}});
    bytes += table.rows * size_of(Dtype::kI64);
  }
  for (const StoredTable& table : tables) {
    const TensorEntry& tensor = tensors.emplace_back(weight_tensor(table, precision));
    bytes += table.rows * tensor.shape[1] * size_of(tensor.type);
  }
  const std::string header = safetensors_header(tensors);
  file.reserve(std::ssize(header) + bytes);
  file.write(header);
  for (const StoredTable& table : tables) {
    if (table.has_keys()) file.write(pack<int64_t>(TableReader(checkpoint, files, table).keys()));
  }
  for (const StoredTable& table : tables) {
    TableReader reader(checkpoint, files, table);
    export_table(reader, table, precision, file);
  }
}

// The safetensors library starts each entry with its dtype, so its files never look like this.
bool is_export(std::string_view start) {
  return start.size() > 8 &&
         start.substr(8).starts_with(R"({"__metadata__":{"format":"pt"},"embedding_bags.)") &&
         start.find(R"(.weight":{"data_offsets":[)") != std::string_view::npos;
}

}  // namespace tbe
