#include "data/samples.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "base/random.h"
#include "base/text.h"
#include "config/validate.h"
#include "data/text/numbers.h"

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

Batcher::Batcher(const Job& job) : dense_(job.data.dense.size()) {
  for (const TableConfig& table : job.embeddings.tables) {
    for (const std::string& column : features_of(table))
      inputs_.push_back({column, &table, job.embeddings.runtime.bad_ids == BadIds::kError,
                         table.separator == "|"});
  }
}

void Batcher::add_number(size_t column, double value) {
  dense_[column].push_back(std::isnan(value) ? 0 : squashed(value));
}

// Checkpoints hold these digests, so the formula must stay.
uint64_t Batcher::digest() {
  const size_t count = labels_.size();
  sample_digests_.assign(count, 0);
  uint64_t* own = sample_digests_.data();
  for (const std::vector<float>& column : dense_) {
    for (size_t b = 0; b < count; ++b)
      own[b] = std::rotl(own[b], 7) + std::bit_cast<uint32_t>(column[b]);
  }
  for (size_t f = 0; f < inputs_.size(); ++f) {
    const uint64_t factor = random_bits(0, f) | 1;
    const int64_t* id = inputs_[f].ids.data();
    for (size_t b = 0; b < count; ++b) {
      for (const int64_t* end = inputs_[f].ids.data() + inputs_[f].ends[b]; id < end; ++id)
        own[b] += (static_cast<uint64_t>(*id) + 1) * factor;
    }
  }
  uint64_t sum = 0;
  for (size_t b = 0; b < count; ++b)
    sum += random_bits(2 * origins_[b] + (labels_[b] == 1 ? 1 : 0), own[b]);
  return sum;
}

void Batcher::clear() {
  labels_.clear();
  keys_.clear();
  origins_.clear();
  for (std::vector<float>& column : dense_) column.clear();
  for (Input& input : inputs_) {
    input.ids.clear();
    input.ends.clear();
  }
}

void Batcher::finish(Samples& samples, std::span<const int64_t> order) {
  const size_t count = labels_.size();
  const auto place_of = [&](size_t b) { return order.empty() ? b : order[b]; };
  samples.digest = digest();
  samples.keys.swap(keys_);
  samples.labels.resize(count);
  samples.dense.resize(count * dense_.size());
  float* value = samples.dense.data();
  for (size_t b = 0; b < count; ++b) {
    samples.labels[b] = labels_[place_of(b)];
    for (const std::vector<float>& column : dense_) *value++ = column[place_of(b)];
  }
  samples.indices.clear();
  samples.offsets.resize(inputs_.size() * count + 1);
  int64_t* offset = samples.offsets.data();
  for (const Input& input : inputs_) {
    int64_t next = std::ssize(samples.indices);
    samples.indices.insert(samples.indices.end(), input.ids.begin(), input.ids.end());
    if (order.empty()) {
      for (const int64_t end : input.ends) *++offset = next + end;
    }
    for (const int64_t place : order) {
      for (int64_t at = place == 0 ? 0 : input.ends[place - 1]; at < input.ends[place]; ++at)
        samples.indices[next++] = input.ids[at];
      *++offset = next;
    }
  }
  clear();
}

}  // namespace tbe
