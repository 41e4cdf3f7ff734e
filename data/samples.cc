#include "data/samples.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <utility>

#include "base/random.h"
#include "base/text.h"
#include "config/validate.h"
#include "data/numbers.h"

namespace tbe {

void Samples::copy_part(int64_t begin, int64_t end, Samples& part) const {
  const int64_t columns = std::ssize(dense) / count();
  part.dense.assign(dense.begin() + begin * columns, dense.begin() + end * columns);
  part.labels.assign(labels.begin() + begin, labels.begin() + end);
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

std::string Input::refusal(int64_t id) const {
  return fmt::format("id {} is out of range: table {} has {} rows", id, quote(table->name),
                     table->rows);
}

Batcher::Batcher(const Job& job) {
  for (const TableConfig& table : job.embeddings.tables) {
    for (const std::string& column : features_of(table))
      inputs_.push_back({column, &table, job.embeddings.runtime.bad_ids == BadIds::kError,
                         table.separator == "|", random_bits(0, inputs_.size()) | 1});
  }
}

void Batcher::add_number(double value) {
  dense_.push_back(std::isnan(value) ? 0 : squashed(value));
  sample_digest_ = std::rotl(sample_digest_, 7) + std::bit_cast<uint32_t>(dense_.back());
}

void Batcher::end_sample(uint64_t origin) {
  const uint64_t label = labels_.back() == 1 ? 1 : 0;
  digest_ += random_bits(2 * origin + label, std::exchange(sample_digest_, 0));
}

void Batcher::clear() {
  sample_digest_ = digest_ = 0;
  labels_.clear();
  dense_.clear();
  keys_.clear();
  for (Input& input : inputs_) {
    input.ids.clear();
    input.ends.clear();
  }
}

void Batcher::finish(Samples& samples) {
  samples.digest = digest_;
  samples.labels = labels_;
  samples.dense = dense_;
  samples.keys.swap(keys_);
  samples.indices.clear();
  samples.offsets.resize(inputs_.size() * labels_.size() + 1);
  auto offset = samples.offsets.begin();
  for (const Input& input : inputs_) {
    const int64_t before = std::ssize(samples.indices);
    for (const int64_t end : input.ends) *++offset = before + end;
    samples.indices.insert(samples.indices.end(), input.ids.begin(), input.ids.end());
  }
  clear();
}

}  // namespace tbe
