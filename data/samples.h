// A batch, and how samples are gathered into one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "config/job.h"

namespace tbe {

constexpr int64_t kLargestBag = 1 << 16;

/// One rank's part of a batch, in host memory.
struct Samples {
  /// Of all ranks together.
  int64_t global_count = 0;
  /// As tbe::Batch lays them out.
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
  /// Otherwise the step deals with ids outside the table.
  bool checks_range;
  bool splits_at_bars = true;
  /// An odd number that tells this input from the others in a digest.
  uint64_t digest_factor = 1;
  std::vector<int64_t> ids{};
  std::vector<int64_t> ends{};

  void end_bag() { ends.push_back(std::ssize(ids)); }
  bool refuses(int64_t id) const { return checks_range && (id < 0 || id >= table->rows); }
  std::string refusal(int64_t id) const;
};

/// Each sample adds a label, its numbers, a bag to each input, and its keys, and then ends. The job
/// must outlive it.
class Batcher {
 public:
  explicit Batcher(const Job& job);

  void add_label(float label) { labels_.push_back(label); }
  /// NaN if it is missing.
  void add_number(double value);
  std::vector<Input>& inputs() { return inputs_; }
  void add_row(Input& input, int64_t row) {
    input.ids.push_back(row);
    sample_digest_ += (static_cast<uint64_t>(row) + 1) * input.digest_factor;
  }
  void add_hash(Input& input, uint64_t hash) {
    add_row(input, static_cast<int64_t>(hash % input.table->rows));
  }
  void add_key(std::string_view key) { keys_.emplace_back(key); }
  /// `origin` stands for the sample's number and its text.
  void end_sample(uint64_t origin);

  void clear();
  /// Hands over what it has, and starts anew.
  void finish(Samples& samples);

 private:
  std::vector<float> labels_;
  std::vector<float> dense_;
  std::vector<Input> inputs_;
  std::vector<std::string> keys_;
  uint64_t sample_digest_ = 0;
  uint64_t digest_ = 0;
};

}  // namespace tbe
