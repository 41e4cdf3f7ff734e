// Samples in a safetensors file, read where they lie. docs/data.md has the layout.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/job.h"
#include "data/labels.h"
#include "data/safetensors/tensors.h"
#include "data/source.h"

namespace tbe {

constexpr const char* kShardVersion = "1";
/// The metadata entry that holds the `data.id_text` that a shard's hashes were made with.
constexpr const char* kShardIdText = "tbe_id_text";

class SampleShard final : public Source {
 public:
  /// Checks the tensors that the job needs, but not their values. The file's first sample is
  /// number `first` of its dataset.
  SampleShard(const std::string& path, const Job& job, const Wanted& wanted, int64_t first = 0);

  int64_t size() const { return size_; }
  uint64_t spot_check() const;
  /// None unless it has hashes, and tells how they were made.
  std::optional<IdText> id_text() const { return id_text_; }
  void add_to(Batcher& batcher, std::span<const int64_t> samples) override;

 private:
  struct Bags {
    MappedTensor values;
    /// Without them, each sample has one value.
    std::optional<MappedTensor> offsets;
    bool hashed = false;
  };

  MappedTensor column(const std::string& name, const std::string& key, int64_t extra = 0);
  Bags bags_of(const std::string& name, const TableConfig& table);
  float label_of(int64_t sample) const;
  void add_bag(const Bags& bags, int64_t sample, Input& input) const;
  [[noreturn]] void fail(const MappedTensor& tensor, int64_t sample,
                         const std::string& problem) const;

  TensorFile file_;
  int64_t first_;
  bool needs_label_;
  std::optional<IdText> id_text_;
  int64_t size_ = -1;
  std::optional<MappedTensor> label_;
  NegativeLabel negative_;
  std::vector<MappedTensor> dense_;
  std::vector<Bags> features_;
};

}  // namespace tbe
