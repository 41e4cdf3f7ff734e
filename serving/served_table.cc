#include "serving/served_table.h"

#include "base/text.h"
#include "kernels/cpu/one_thread.h"
#include "runtime/checkpoint/table_reader.h"

namespace tbe {

TablePatch::TablePatch(const Manifest& layer, const RankReader& file, const StoredTable& table) {
  const bool int8 = table.precision == Precision::kInt8;
  const auto find = [&](const std::string& name) {
    const int64_t index = layer.find(name);
    if (index < 0) report_damage(file.path(), "it lacks " + quote(name));
    return index;
  };
  const StoredArray& weights = layer.arrays[find(table.array("weights"))];
  const Patch& patch = weights.patch.value();
  const int shard = file.shard_of(find(weights.name));
  if (shard < 0) return;
  if (patch.has_keys() != table.has_keys())
    report_damage(file.path(), quote(weights.name) + " does not fit its table");
  if (table.has_keys()) {
    changed = file.read_all<int64_t>(find(patch.changed));
    left = file.read_all<int64_t>(find(patch.left));
  } else {
    const Slice rows = weights.plan.shard(shard).rows;
    for (const uint32_t row : file.read_all<uint32_t>(find(patch.changed))) {
      if (row >= rows.count)
        report_damage(file.path(), quote(patch.changed) + " names a row that is not there");
      changed.push_back(rows[row]);
    }
  }
  const auto add = [&](const char* part, int64_t offset) {
    const int64_t index = find(table.array(part));
    const StoredArray& array = layer.arrays[index];
    if (file.shard_of(index) < 0) return;
    if (!array.patch || array.patch->changed != patch.changed)
      report_damage(file.path(), quote(array.name) + " does not fit its table");
    const int64_t size = size_of(array.type);
    Piece& piece = pieces.emplace_back(
        Piece{array.name == table.array("stamps"), file.read_all<char>(index),
              array.plan.columns_into(file.shard_of(index), array.plan.whole(), 0)});
    for (ColumnRun& run : piece.runs)
      run = {run.from * size, offset + run.to * size, run.count * size};
  };
  add("weights", int8 ? sizeof(QuantParams) : 0);
  if (int8) add("levels", 0);
  if (layer.global_decay) add("stamps", 0);
}

// Memory that is reserved and never touched costs nothing.
ServedTable::ServedTable(const StoredTable& table, bool is_stamped, int64_t rows)
    : table_(table),
      decay_(table.clock.decay),
      stride_(weight_bytes(table.precision, table.dim)),
      is_stamped_(is_stamped) {
  int64_t slots = rows;
  if (table.has_keys()) {
    capacity_ = rows + rows / 4 + 1024;
    if (capacity_ > int64_t{1} << 31)
      throw ConfigError("table " + quote(table.name) + " has too many keys for one process");
    buckets_ = capacity_ / 3;
    // Keys may be pushed past the last bucket, though no further than this.
    const int64_t all_buckets = static_cast<int64_t>(buckets_) + capacity_ / kKeyWays + 2;
    entries_.reserve(all_buckets * kKeyWays);
    passed_.reserve(all_buckets);
    free_slots_.reserve(capacity_);
    rows_.reserve((kFirstSlot + capacity_) * stride_);
    if (is_stamped) stamps_.reserve(kFirstSlot + capacity_);
    entries_.resize((buckets_ + 1) * kKeyWays);
    passed_.resize(buckets_ + 1);
    slots = kFirstSlot;
  }
  rows_.resize(slots * stride_);
  if (is_stamped) stamps_.resize(slots);
}

ServedTable::ServedTable(const Checkpoint& checkpoint, const ChainReaders& files,
                         const StoredTable& table)
    : ServedTable(table, checkpoint.manifest.global_decay, table.rows) {
  for (TableReader reader(checkpoint, files, table); reader.next();) {
    for (int64_t i = 0; i < reader.count(); ++i) {
      const int64_t slot =
          slot_for(table.has_keys() ? reader.keys()[reader.first() + i] : reader.first() + i);
      reader.copy_stored(i, row(slot));
      if (is_stamped_) stamps_[slot] = reader.stamp(i);
    }
  }
}

KeyIndex ServedTable::index() const {
  return {const_cast<KeyEntry*>(entries_.data()), const_cast<uint32_t*>(passed_.data()), 0,
          buckets_};
}

// A key that has no slot gets one.
int64_t ServedTable::slot_for(int64_t id) {
  if (!table_.has_keys()) return id;
  const uint64_t hash = hash_of_key(id);
  if (const uint32_t slot = index().find(hash, {}).slot; slot != kZeroSlot) return slot;
  if (free_slots_.empty()) {
    free_slots_.push_back(static_cast<uint32_t>(std::ssize(rows_) / stride_));
    rows_.resize(rows_.size() + stride_);
    if (is_stamped_) stamps_.emplace_back();
  }
  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  ++held_;
  if (end_bucket_ >= passed_.size()) {
    passed_.resize(end_bucket_ + 1);
    entries_.resize(passed_.size() * kKeyWays);
  }
  index().insert<cpu::OneThread>({hash, slot}, &end_bucket_);
  return slot;
}

void ServedTable::prefetch(int64_t id) const {
  __builtin_prefetch(
      table_.has_keys()
          ? static_cast<const void*>(&entries_[size_t{index().home(hash_of_key(id))} * kKeyWays])
          : &rows_[id * stride_]);
}

void ServedTable::add_row(int64_t id, float* sum) const {
  const int64_t slot = table_.has_keys() ? index().find(hash_of_key(id), {}).slot : id;
  if (table_.has_keys() && slot == kZeroSlot) return;
  const char* weights = &rows_[slot * stride_];
  const auto decay = static_cast<float>(is_stamped_ ? decay_.pending(stamps_[slot]) : 1);
  const Precision precision = table_.precision;
  const int64_t dim = table_.dim;
  for (int64_t c = 0; c < dim; ++c) sum[c] += decay * load_weight(precision, weights, c);
}

std::vector<int64_t> ServedTable::keys() const {
  std::vector<int64_t> all;
  all.reserve(held_);
  for (const KeyEntry& entry : entries_) {
    if (entry.slot != kZeroSlot) all.push_back(key_of_hash(entry.hash));
  }
  return all;
}

bool ServedTable::has_room_for(int64_t keys) const {
  return !table_.has_keys() || held_ + keys <= capacity_;
}

ServedTable ServedTable::with_room_for(int64_t keys) const {
  ServedTable larger(table_, is_stamped_, held_ + keys);
  for (const KeyEntry& entry : entries_) {
    if (entry.slot == kZeroSlot) continue;
    const int64_t slot = larger.slot_for(key_of_hash(entry.hash));
    std::copy_n(&rows_[entry.slot * stride_], stride_, larger.row(slot));
    if (is_stamped_) larger.stamps_[slot] = stamps_[entry.slot];
  }
  return larger;
}

void ServedTable::apply(const TablePatch& patch) noexcept {
  for (const int64_t key : patch.left) {
    const KeyPlace place = index().find(hash_of_key(key), {});
    if (place.slot == kZeroSlot) continue;
    index().remove<cpu::OneThread>(place.entry);
    free_slots_.push_back(place.slot);
    --held_;
  }
  for (size_t i = 0; i < patch.changed.size(); ++i) {
    const int64_t slot = slot_for(patch.changed[i]);
    for (const auto& [is_stamp, bytes, runs] : patch.pieces) {
      const char* from = &bytes[bytes.size() / patch.changed.size() * i];
      char* to = is_stamp ? reinterpret_cast<char*>(&stamps_[slot]) : row(slot);
      for (const ColumnRun& run : runs) std::copy_n(from + run.from, run.count, to + run.to);
    }
  }
}

}  // namespace tbe
