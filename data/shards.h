// Samples in a safetensors file, read where they lie. docs/data.md has the layout.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/job.h"
#include "data/columns.h"
#include "data/labels.h"
#include "data/samples.h"
#include "data/tensors.h"

namespace tbe {

constexpr const char* kShardVersion = "1";
/// The metadata entry that holds the `data.id_text` that a shard's hashes were made with.
constexpr const char* kShardIdText = "tbe_id_text";

/// Whatever is wrong with the file throws InputError.
class SampleShard {
 public:
  /// Checks the tensors that the job needs, but not their values.
  SampleShard(const std::string& path, const Job& job, const Wanted& wanted);

  int64_t size() const { return size_; }
  uint64_t spot_check() const;
  /// None unless it has hashes, and tells how they were made.
  std::optional<IdText> id_text() const { return id_text_; }
  void add_to(Batcher& batcher, int64_t sample) const;
  /// Asks the memory for a sample's values and offsets and, once those have had time, for its bags.
  void prefetch(int64_t sample) const;
  void prefetch_bags(int64_t sample) const;

 private:
  struct Bags {
    MappedTensor values;
    /// Without them, each sample has one value.
    std::optional<MappedTensor> offsets;
    bool hashed = false;
  };

  MappedTensor column(const std::string& name, const std::string& key, int64_t extra = 0);
  Bags bags_of(const std::string& name, const TableConfig& table);
  void add_bag(const Bags& bags, int64_t sample, Batcher& batcher, Input& input) const;
  [[noreturn]] void fail(const MappedTensor& tensor, int64_t sample,
                         const std::string& problem) const;

  TensorFile file_;
  bool needs_label_;
  std::optional<IdText> id_text_;
  int64_t size_ = -1;
  std::optional<MappedTensor> label_;
  NegativeLabel negative_;
  std::vector<MappedTensor> dense_;
  std::vector<Bags> features_;
};

}  // namespace tbe
