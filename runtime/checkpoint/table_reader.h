// Reads the weights of a checkpoint's table in one process, a block of whole rows at a time.
#pragma once

#include "runtime/checkpoint/chain.h"

namespace tbe {

/// The rows come in the order of their numbers, or of their keys. Its arguments must outlive it.
class TableReader {
 public:
  TableReader(const Checkpoint& checkpoint, const ChainReaders& files, const StoredTable& table);
  TableReader(const TableReader&) = delete;

  /// For a key table, all its keys.
  const std::vector<int64_t>& keys() const { return keys_; }

  /// Reads the next block, and returns false if there is none.
  bool next();
  int64_t first() const { return first_; }
  int64_t count() const { return count_; }

  /// These take a row of the block. The first gives it as a shard holds it in memory.
  void copy_stored(int64_t i, char* row) const;
  double stamp(int64_t i) const;
  /// With its pending decay, bit for bit as `read_table` would give it.
  void copy_weights(int64_t i, float* row) const;

 private:
  /// One array of the table.
  struct Part {
    int64_t index = -1;
    /// It is 0 if the table has no such part.
    int64_t row_bytes = 0;
    std::vector<char> block{};

    const char* row(int64_t i) const { return block.data() + i * row_bytes; }
  };

  Part find(const char* part, int64_t row_bytes) const;
  void order_keys();
  void read_by_number(Part& part);
  void read_by_key(Part& part, const std::vector<std::vector<int64_t>>& places);

  const Checkpoint& checkpoint_;
  const ChainReaders& files_;
  const StoredTable& table_;
  Part weights_;
  Part levels_;
  Part stamps_;
  std::vector<int64_t> keys_;
  /// The shard of each key, and the rows that have been read of each shard.
  std::vector<int> shards_;
  std::vector<int64_t> taken_;
  int64_t first_ = 0;
  int64_t count_ = 0;
  std::vector<char> buffer_;
};

}  // namespace tbe
