// Batches written out bag by bag, and the calls that take them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "tbe/embeddings.h"

namespace tbe::test {

using IdList = std::vector<int64_t>;
/// All samples of the first feature, then all of the second, and so on.
using BagList = std::vector<IdList>;

struct OwnedBatch {
  IdList indices;
  IdList offsets = {0};

  explicit OwnedBatch(const BagList& bags = {}) {
    for (const IdList& bag : bags) {
      indices.insert(indices.end(), bag.begin(), bag.end());
      offsets.push_back(std::ssize(indices));
    }
  }

  Batch view() const { return {indices, offsets}; }
};

/// The output starts as NaN, so that what is left unwritten shows.
inline std::vector<float> look_up(Embeddings& embeddings, const BagList& bags, int features = 1) {
  std::vector<float> output(bags.size() / features * embeddings.output_dim(), NAN);
  embeddings.lookup(OwnedBatch(bags).view(), output);
  return output;
}

/// A step of one feature, with the same gradient in every column. Returns the output.
inline std::vector<float> take_step(Embeddings& embeddings, const BagList& bags, float gradient) {
  std::vector<float> output(bags.size() * embeddings.output_dim(), NAN);
  embeddings.backward(embeddings.forward(OwnedBatch(bags).view(), output),
                      std::vector(output.size(), gradient));
  return output;
}

/// The sum of the series that have this label's value, or NaN if there is none.
inline double figure(const Embeddings& embeddings, const std::string& name,
                     const std::string& value = "") {
  double sum = NAN;
  for (const Metric& metric : embeddings.metrics()) {
    const auto has_value = [&](const auto& label) { return label.second == value; };
    if (metric.name == name && (value.empty() || std::ranges::any_of(metric.labels, has_value)))
      sum = metric.value + (std::isnan(sum) ? 0 : sum);
  }
  return sum;
}

}  // namespace tbe::test
