// A batch, and how samples are gathered into one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/job.h"

namespace tbe {

constexpr int64_t kLargestBag = 1 << 16;

/// One rank's part of a batch, in host memory.
struct Samples {
  /// The samples of all ranks together.
  int64_t global_count = 0;
  /// These two are laid out as in tbe::Batch.
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets;
  /// [sample, dense column]
  std::vector<float> dense;
  /// NaN where a sample to be scored has none.
  std::vector<float> labels;
  /// [sample, key column]
  std::vector<std::string> keys{};
  /// A sum over its samples, so the ranks' digests add up to the same at any number of ranks. It
  /// covers each sample's number, its text, and the values that it gave.
  uint64_t digest = 0;

  int64_t count() const { return std::ssize(labels); }
  double positives() const { return static_cast<double>(std::ranges::count(labels, 1.0F)); }
  /// Fills `part` with samples [begin, end). This must have at least one.
  void copy_part(int64_t begin, int64_t end, Samples& part) const;
};

/// A feature, with the bags that it has so far.
struct Input {
  std::string column;
  const TableConfig* table;
  /// If this is false, the engine deals with ids outside the table.
  bool checks_range;
  bool splits_at_bars = true;
  std::vector<int64_t> ids{};
  std::vector<int64_t> ends{};

  void add_hash(uint64_t hash) {
    ids.push_back(static_cast<int64_t>(table->has_keys() ? hash : hash % table->rows));
  }
  void end_bag() { ends.push_back(std::ssize(ids)); }
  bool refuses(int64_t id) const {
    return checks_range && !table->has_row(id) && id != table->padding_id;
  }
  std::string refusal(int64_t id) const;
};

/// The columns of a batch. A source adds to them in any order, so long as each gets the same
/// samples. The job must outlive it.
class Batcher {
 public:
  explicit Batcher(const Job& job);

  void add_label(float label) { labels_.push_back(label); }
  /// The value is NaN if it is missing.
  void add_number(size_t column, double value);
  std::vector<Input>& inputs() { return inputs_; }
  /// Keys come sample by sample.
  void add_key(std::string_view key) { keys_.emplace_back(key); }
  /// `origin` stands for a sample's number and its text.
  void add_origin(uint64_t origin) { origins_.push_back(origin); }

  void clear();
  /// Hands over what it has, and starts anew. `order` gives, for each sample of the result, its
  /// place among those that were added. Without it they keep their order, as keys always do.
  void finish(Samples& samples, std::span<const int64_t> order = {});

 private:
  uint64_t digest();

  std::vector<float> labels_;
  std::vector<std::vector<float>> dense_;
  std::vector<Input> inputs_;
  std::vector<std::string> keys_;
  std::vector<uint64_t> origins_;
  std::vector<uint64_t> sample_digests_;
};

}  // namespace tbe
