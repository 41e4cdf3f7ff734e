#include "runtime/checkpoint/table_reader.h"

#include <cstring>

#include "base/text.h"

namespace tbe {

TableReader::TableReader(const Checkpoint& checkpoint, const ChainReaders& files,
                         const StoredTable& table)
    : checkpoint_(checkpoint), files_(files), table_(table), taken_(files.size()) {
  const bool int8 = table.precision == Precision::kInt8;
  weights_ = find("weights", int8 ? table.dim : weight_bytes(table.precision, table.dim));
  if (int8) levels_ = find("levels", sizeof(QuantParams));
  if (checkpoint.manifest.global_decay) stamps_ = find("stamps", sizeof(double));
  if (table.has_keys()) order_keys();
}

TableReader::Part TableReader::find(const char* part, int64_t row_bytes) const {
  const std::vector<StoredArray>& arrays = checkpoint_.manifest.arrays;
  const std::string name = table_.array(part);
  const int64_t index = checkpoint_.manifest.find(name);
  if (table_.has_keys()) find_key_array(checkpoint_, table_, name, row_bytes);
  if (index < 0 || arrays[index].plan.rows != table_.rows ||
      arrays[index].row_bytes() != row_bytes ||
      arrays[index].shard_rows.empty() == table_.has_keys())
    report_damage(checkpoint_.path / kManifestName, quote(name) + " does not fit its table");
  return {index, row_bytes};
}

void TableReader::order_keys() {
  const int64_t index = find("keys", sizeof(int64_t)).index;
  const StoredArray& array = checkpoint_.manifest.arrays[index];
  std::vector<std::pair<int64_t, int>> order;
  for (int s = 0; s < array.plan.shard_count(); ++s) {
    keys_.resize(array.rows_of(s));
    files_[array.plan.owner_of(s)]->read(index, 0, std::ssize(keys_),
                                         reinterpret_cast<char*>(keys_.data()));
    for (const int64_t key : keys_) order.emplace_back(key, s);
  }
  if (!std::ranges::is_sorted(order)) std::ranges::stable_sort(order);
  keys_.resize(order.size());
  shards_.resize(order.size());
  for (size_t i = 0; i < order.size(); ++i) std::tie(keys_[i], shards_[i]) = order[i];
}

bool TableReader::next() {
  constexpr int64_t kBlockFloats = 4 << 20;
  first_ += count_;
  count_ = std::min(1 + kBlockFloats / (table_.dim + 4), table_.rows - first_);
  if (count_ == 0) return false;
  std::vector<std::vector<int64_t>> places(taken_.size());
  for (int64_t i = 0; i < count_ && table_.has_keys(); ++i)
    places[shards_[first_ + i]].push_back(i);
  for (Part* part : {&weights_, &levels_, &stamps_}) {
    if (part->row_bytes == 0) continue;
    part->block.resize(count_ * part->row_bytes);
    table_.has_keys() ? read_by_key(*part, places) : read_by_number(*part);
  }
  for (size_t s = 0; s < places.size(); ++s) taken_[s] += std::ssize(places[s]);
  return true;
}

void TableReader::read_by_key(Part& part, const std::vector<std::vector<int64_t>>& places) {
  const TablePlan& plan = checkpoint_.manifest.arrays[part.index].plan;
  const int64_t width = part.row_bytes;
  for (int s = 0; s < plan.shard_count(); ++s) {
    const int64_t count = std::ssize(places[s]);
    buffer_.resize(count * width);
    files_[plan.owner_of(s)]->read(part.index, taken_[s], count, buffer_.data());
    for (int64_t i = 0; i < count; ++i)
      std::copy_n(&buffer_[i * width], width, &part.block[places[s][i] * width]);
  }
}

void TableReader::read_by_number(Part& part) {
  const StoredArray& array = checkpoint_.manifest.arrays[part.index];
  const TablePlan& plan = array.plan;
  const int64_t size = size_of(array.type);
  for (int s = 0; s < plan.shard_count(); ++s) {
    const Slice rows = plan.shard(s).rows;
    const int64_t begin = plan.rows_before(s, first_);
    const int64_t end = plan.rows_before(s, first_ + count_);
    const int64_t width = array.row_bytes(s);
    buffer_.resize((end - begin) * width);
    files_[plan.owner_of(s)]->read(part.index, begin, end - begin, buffer_.data());
    for (const ColumnRun& run : plan.columns_into(s, plan.whole(), 0)) {
      for (int64_t i = begin; i < end; ++i) {
        std::copy_n(&buffer_[(i - begin) * width + run.from * size], run.count * size,
                    &part.block[(rows[i] - first_) * part.row_bytes + run.to * size]);
      }
    }
  }
}

void TableReader::copy_stored(int64_t i, char* row) const {
  std::copy_n(weights_.row(i), weights_.row_bytes,
              std::copy_n(levels_.row(i), levels_.row_bytes, row));
}

double TableReader::stamp(int64_t i) const {
  double stamp = 0;
  std::copy_n(stamps_.row(i), stamps_.row_bytes, reinterpret_cast<char*>(&stamp));
  return stamp;
}

void TableReader::copy_weights(int64_t i, float* row) const {
  const char* stored = weights_.row(i);
  const bool int8 = levels_.row_bytes > 0;
  const QuantParams levels =
      int8 ? *reinterpret_cast<const QuantParams*>(levels_.row(i)) : QuantParams();
  const auto decay =
      static_cast<float>(stamps_.row_bytes > 0 ? table_.clock.decay.pending(stamp(i)) : 1);
  for (int64_t c = 0; c < table_.dim; ++c) {
    row[c] = decay * (int8 ? levels.weight(static_cast<uint8_t>(stored[c]))
                           : load_weight(table_.precision, stored, c));
  }
}

}  // namespace tbe
