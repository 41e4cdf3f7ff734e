// Samples in a safetensors file, read where they lie. docs/data.md has the layout.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/job.h"
#include "data/safetensors/tensors.h"
#include "data/source.h"
#include "data/text/cells.h"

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
  void add_to(Inputs& inputs, std::span<const int64_t> samples) override;

 private:
  struct MappedBags {
    MappedTensor values;
    /// Without them, each sample has one value.
    std::optional<MappedTensor> offsets;
    bool hashed = false;
  };

  MappedTensor column(const std::string& name, const std::string& key, int64_t extra = 0);
  MappedBags bags_of(const IdInput& input);
  void prefetch(std::span<const int64_t> samples) const;
  void add_bag(const MappedBags& bags, int64_t sample, IdInput& input) const;
  [[noreturn]] void fail(const MappedTensor& tensor, int64_t sample,
                         const std::string& problem) const;

  TensorFile file_;
  int64_t first_;
  CellRules rules_;
  std::optional<IdText> id_text_;
  int64_t size_ = -1;
  /// Only the label and what goes with it may be missing.
  std::optional<MappedTensor> label_;
  std::vector<std::optional<MappedTensor>> numbers_;
  std::vector<std::optional<MappedBags>> bags_;
  size_t group_ = kNoColumn;
};

}  // namespace tbe
