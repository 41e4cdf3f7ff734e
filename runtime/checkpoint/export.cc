#include "runtime/checkpoint/export.h"

#include "base/text.h"
#include "runtime/checkpoint/rank_file.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBlockFloats = 4 << 20;

// A key table's keys in ascending order, each with the shard that has it.
using KeyOrder = std::vector<std::pair<int64_t, int>>;

KeyOrder order_keys(const Checkpoint& checkpoint, const std::vector<RankReader>& files,
                    const StoredTable& table) {
  const size_t index = find_key_array(checkpoint, table, table.array("keys"), sizeof(int64_t));
  const StoredArray& array = checkpoint.manifest.arrays[index];
  KeyOrder order;
  order.reserve(table.rows);
  for (int s = 0; s < array.plan.shard_count(); ++s) {
    std::vector<int64_t> keys(array.rows_of(s));
    files[array.plan.owner_of(s)].read_rows(index, 0, std::ssize(keys),
                                            reinterpret_cast<char*>(keys.data()));
    for (const int64_t key : keys) order.emplace_back(key, s);
  }
  if (!std::ranges::is_sorted(order)) std::ranges::stable_sort(order);
  return order;
}

// One array of a table, a block of consecutive rows at a time.
class Part {
 public:
  // With no columns, the table has no such part.
  Part(const Checkpoint& checkpoint, const StoredTable& table, const char* part, int64_t row_bytes)
      : manifest_(checkpoint.manifest),
        index_(manifest_.find(table.array(part))),
        row_bytes_(row_bytes),
        taken_(manifest_.ranks()) {
    if (row_bytes == 0) return;
    if (table.has_keys()) find_key_array(checkpoint, table, table.array(part), row_bytes);
    if (index_ < 0 || manifest_.arrays[index_].plan.rows != table.rows ||
        manifest_.arrays[index_].row_bytes() != row_bytes ||
        manifest_.arrays[index_].shard_rows.empty() == table.has_keys())
      report_damage(checkpoint.path / kManifestName,
                    quote(table.array(part)) + " does not fit its table");
  }

  // Reads the rows of the next keys.
  void read(const std::vector<RankReader>& files, std::span<const KeyOrder::value_type> keys) {
    if (row_bytes_ == 0) return;
    const TablePlan& plan = manifest_.arrays[index_].plan;
    std::vector<std::vector<int64_t>> places(plan.shard_count());
    for (int64_t i = 0; i < std::ssize(keys); ++i) places[keys[i].second].push_back(i);
    block_.resize(keys.size() * row_bytes_);
    for (int s = 0; s < plan.shard_count(); ++s) {
      const int64_t count = std::ssize(places[s]);
      shard_.resize(count * row_bytes_);
      files[plan.owner_of(s)].read_rows(index_, std::exchange(taken_[s], taken_[s] + count), count,
                                        shard_.data());
      for (int64_t i = 0; i < count; ++i)
        std::copy_n(&shard_[i * row_bytes_], row_bytes_, &block_[places[s][i] * row_bytes_]);
    }
  }

  void read(const std::vector<RankReader>& files, int64_t first, int64_t count) {
    if (row_bytes_ == 0) return;
    const StoredArray& array = manifest_.arrays[index_];
    const TablePlan& plan = array.plan;
    const int64_t size = size_of(array.type);
    block_.resize(count * row_bytes_);
    for (int s = 0; s < plan.shard_count(); ++s) {
      const Slice rows = plan.shard(s).rows;
      const int64_t begin = plan.rows_before(s, first);
      const int64_t end = plan.rows_before(s, first + count);
      const int64_t width = array.row_bytes(s);
      shard_.resize((end - begin) * width);
      files[plan.owner_of(s)].read_rows(index_, begin, end - begin, shard_.data());
      for (const ColumnRun& run : plan.columns_into(s, plan.whole(), 0)) {
        for (int64_t i = begin; i < end; ++i) {
          std::copy_n(&shard_[(i - begin) * width + run.from * size], run.count * size,
                      &block_[(rows[i] - first) * row_bytes_ + run.to * size]);
        }
      }
    }
  }

  /// Row i of the block that was read last.
  const char* row(int64_t i) const { return block_.data() + i * row_bytes_; }

 private:
  const Manifest& manifest_;
  int64_t index_;
  int64_t row_bytes_;
  /// By shard of a key table: the rows that have been read.
  std::vector<int64_t> taken_;
  std::vector<char> shard_;
  std::vector<char> block_;
};

void export_table(const Checkpoint& checkpoint, const std::vector<RankReader>& files,
                  const StoredTable& table, OutputFile& output) {
  const bool int8 = table.precision == Precision::kInt8;
  const bool stamped = checkpoint.manifest.global_decay;
  Part weights(checkpoint, table, "weights",
               int8 ? table.dim : weight_bytes(table.precision, table.dim));
  Part levels(checkpoint, table, "levels", int8 ? sizeof(QuantParams) : 0);
  Part stamps(checkpoint, table, "stamps", stamped ? sizeof(double) : 0);
  const KeyOrder order = table.has_keys() ? order_keys(checkpoint, files, table) : KeyOrder();
  const int64_t block = 1 + kBlockFloats / (table.dim + 4);
  std::vector<float> values;
  for (int64_t first = 0; first < table.rows; first += block) {
    const int64_t count = std::min(block, table.rows - first);
    for (Part* part : {&weights, &levels, &stamps})
      table.has_keys() ? part->read(files, std::span(order).subspan(first, count))
                       : part->read(files, first, count);
    values.resize(count * table.dim);
    for (int64_t i = 0; i < count; ++i) {
      const char* row = weights.row(i);
      const QuantParams own =
          int8 ? *reinterpret_cast<const QuantParams*>(levels.row(i)) : QuantParams();
      const auto decay = static_cast<float>(
          stamped ? table.clock.decay.pending(*reinterpret_cast<const double*>(stamps.row(i))) : 1);
      for (int64_t c = 0; c < table.dim; ++c) {
        values[i * table.dim + c] = decay * (int8 ? own.weight(static_cast<uint8_t>(row[c]))
                                                  : load_weight(table.precision, row, c));
      }
    }
    output.write({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
}

void export_keys(const KeyOrder& order, OutputFile& output) {
  std::vector<int64_t> keys(order.size());
  std::ranges::transform(order, keys.begin(), &KeyOrder::value_type::first);
  output.write({reinterpret_cast<const char*>(keys.data()), keys.size() * sizeof(int64_t)});
}

// Once they are open, a running job may delete them.
std::vector<RankReader> open_verified(const Checkpoint& checkpoint) {
  allow_many_files();
  std::vector<RankReader> files;
  files.reserve(checkpoint.manifest.ranks());
  for (int rank = 0; rank < checkpoint.manifest.ranks(); ++rank)
    files.emplace_back(checkpoint.path, checkpoint.manifest, rank);
  for (const RankReader& file : files) file.verify();
  return files;
}

}  // namespace

Checkpoint open_checkpoint(const fs::path& path) { return {path, read_manifest(path)}; }

void verify(const Checkpoint& checkpoint) { open_verified(checkpoint); }

void export_tables(const Checkpoint& checkpoint, OutputFile& file) {
  std::vector<TensorEntry> tensors;
  int64_t bytes = 0;
  // The keys come first, where they are aligned.
  for (const StoredTable& table : checkpoint.manifest.tables) {
    if (!table.has_keys()) continue;
    tensors.push_back({"embedding_bags." + table.name + ".keys", Dtype::kI64, {table.rows}});
    bytes += table.rows * size_of(Dtype::kI64);
  }
  for (const StoredTable& table : checkpoint.manifest.tables) {
    tensors.push_back(
        {"embedding_bags." + table.name + ".weight", Dtype::kF32, {table.rows, table.dim}});
    bytes += table.rows * table.dim * size_of(Dtype::kF32);
  }
  const std::string header = safetensors_header(tensors);
  const std::vector<RankReader> files = open_verified(checkpoint);
  file.reserve(std::ssize(header) + bytes);
  file.write(header);
  for (const StoredTable& table : checkpoint.manifest.tables) {
    if (table.has_keys()) export_keys(order_keys(checkpoint, files, table), file);
  }
  for (const StoredTable& table : checkpoint.manifest.tables)
    export_table(checkpoint, files, table, file);
}

// The safetensors library starts each entry with its dtype, so its files never look like this.
bool is_export(std::string_view start) {
  return start.size() > 8 &&
         start.substr(8).starts_with(R"({"__metadata__":{"format":"pt"},"embedding_bags.)") &&
         start.find(R"(.weight":{"data_offsets":[)") != std::string_view::npos;
}

}  // namespace tbe
