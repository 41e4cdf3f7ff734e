#include "data/samples.h"

#include <numeric>

namespace tbe {

double Samples::weight() const {
  return weights.empty() ? static_cast<double>(count())
                         : std::accumulate(weights.begin(), weights.end(), 0.0);
}

double Samples::positives() const {
  double sum = 0;
  for (size_t b = 0; b < labels.size(); ++b) sum += labels[b] == 1 ? weight_of(b) : 0;
  return sum;
}

void Samples::copy_part(int64_t begin, int64_t end, Samples& part) const {
  const int64_t columns = std::ssize(dense) / count();
  part.dense.assign(dense.begin() + begin * columns, dense.begin() + end * columns);
  part.labels.assign(labels.begin() + begin, labels.begin() + end);
  if (!weights.empty()) part.weights.assign(weights.begin() + begin, weights.begin() + end);
  part.indices.clear();
  part.indices.reserve(indices.capacity());
  part.offsets.assign(1, 0);
  for (int64_t first = 0; first + 1 < std::ssize(offsets); first += count()) {
    for (int64_t bag = first + begin; bag < first + end; ++bag) {
      part.indices.insert(part.indices.end(), indices.begin() + offsets[bag],
                          indices.begin() + offsets[bag + 1]);
      part.offsets.push_back(std::ssize(part.indices));
    }
  }
}

}  // namespace tbe
