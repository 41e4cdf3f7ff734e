// A whole table for lookups alone: its weights in their stored precision, and no optimizer state.
#pragma once

#include "kernels/key_index.h"
#include "runtime/checkpoint/chain.h"

namespace tbe {

/// What one rank's file of one layer changes in a table.
struct TablePatch {
  /// Throws InputError for damage. The layer must patch the table, and outlive the result.
  TablePatch(const Manifest& layer, const RankReader& file, const StoredTable& table);

  /// Some bytes of each changed row, and where they go in a row.
  struct Piece {
    bool is_stamp = false;
    std::vector<char> bytes;
    std::vector<ColumnRun> runs;
  };

  /// Row numbers, or keys.
  std::vector<int64_t> changed;
  std::vector<int64_t> left;
  std::vector<Piece> pieces;
};

/// Any threads may make its const calls at once.
class ServedTable {
 public:
  /// Throws InputError for damage.
  ServedTable(const Checkpoint& checkpoint, const ChainReaders& files, const StoredTable& table);

  /// Adds an id's row, with its pending decay. A key without one adds nothing.
  void add_row(int64_t id, float* sum) const;
  void prefetch(int64_t id) const;
  /// In no order.
  std::vector<int64_t> keys() const;

  bool has_room_for(int64_t keys) const;
  /// A copy that has.
  ServedTable with_room_for(int64_t keys) const;
  /// It must have room for the patch's keys, and so allocates nothing.
  void apply(const TablePatch& patch) noexcept;
  void set_decay(const DecayClock& decay) { decay_ = decay; }

 private:
  ServedTable(const StoredTable& table, bool is_stamped, int64_t rows);

  KeyIndex index() const;
  int64_t slot_for(int64_t id);
  char* row(int64_t slot) { return &rows_[slot * stride_]; }

  StoredTable table_;
  DecayClock decay_;
  int64_t stride_;
  bool is_stamped_;
  /// These two are by row number or, with keys, by slot. They are reserved beyond their size.
  std::vector<char> rows_;
  std::vector<double> stamps_;

  /// The keys that there is room for, and those that it has.
  int64_t capacity_ = 0;
  int64_t held_ = 0;
  uint64_t buckets_ = 0;
  uint32_t end_bucket_ = 0;
  std::vector<KeyEntry> entries_;
  std::vector<uint32_t> passed_;
  std::vector<uint32_t> free_slots_;
};

}  // namespace tbe
