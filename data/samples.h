// A batch, as the model gets it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tbe {

/// One rank's part of a batch, in host memory.
struct Samples {
  /// The samples of all ranks together.
  int64_t global_count = 0;
  /// These two are laid out as in tbe::Batch.
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets;
  /// [sample, input of the bottom MLP]
  std::vector<float> dense;
  /// NaN where a sample to be scored has none.
  std::vector<float> labels;
  /// These two are empty unless the job has such a column. A sample without a group has 0.
  std::vector<float> weights{};
  std::vector<uint64_t> groups{};
  /// [sample, key column]
  std::vector<std::string> keys{};
  /// A sum over its samples, so the ranks' digests add up to the same at any number of ranks. It
  /// covers each sample's number, its text, and the values that it gave.
  uint64_t digest = 0;

  int64_t count() const { return std::ssize(labels); }
  float weight_of(size_t sample) const { return weights.empty() ? 1 : weights[sample]; }
  /// The weight of all samples, and that of the positive ones.
  double weight() const;
  double positives() const;
  /// Fills `part` with samples [begin, end). This must have at least one.
  void copy_part(int64_t begin, int64_t end, Samples& part) const;
};

}  // namespace tbe
