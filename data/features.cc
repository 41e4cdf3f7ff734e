#include "data/features.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/random.h"

namespace tbe {
namespace {

float squash(double value) {
  return static_cast<float>(std::copysign(std::log1p(std::abs(value)), value));
}

float scaled(double value, const ScalingConfig& scaling) {
  const double centred = (scaling.log ? squashed(value) : value) - scaling.center;
  return static_cast<float>(std::clamp(centred / scaling.scale, -scaling.limit, scaling.limit));
}

void scale_numbers(const Job& job, const Inputs& inputs, std::vector<float>& dense) {
  const size_t width = job.dense_inputs();
  dense.resize(inputs.count() * width);
  for (size_t d = 0, flag = job.data.dense.size(); d < job.data.dense.size(); ++d) {
    const ScalingConfig* scaling = job.scaling_of(job.data.dense[d]);
    const std::vector<double>& values = inputs.numbers[d].values;
    for (size_t b = 0; b < values.size(); ++b) {
      dense[b * width + d] = std::isnan(values[b]) ? 0
                             : scaling == nullptr  ? squashed(values[b])
                                                   : scaled(values[b], *scaling);
    }
    if (scaling == nullptr || !scaling->missing_flag) continue;
    for (size_t b = 0; b < values.size(); ++b)
      dense[b * width + flag] = std::isnan(values[b]) ? 1 : 0;
    ++flag;
  }
}

// Trained tables depend on these ids, so they must never change.
IdBags crossed(const IdBags& left, const IdBags& right) {
  IdBags both;
  for (size_t b = 0; b < left.ends.size(); ++b) {
    for (int64_t i = left.begin_of(b); i < left.ends[b]; ++i) {
      for (int64_t j = right.begin_of(b); j < right.ends[b]; ++j)
        both.ids.push_back(
            static_cast<int64_t>(random_bits(random_bits(0, left.ids[i]), right.ids[j])));
    }
    both.end_bag();
  }
  return both;
}

void follow(const Recipe& recipe, Inputs& inputs, IdBags& bags) {
  bags.keep_first(0);
  if (recipe.derived == nullptr) return std::swap<IdBags>(bags, inputs.bags[recipe.input]);
  if (recipe.members.empty()) {
    for (const double value : inputs.numbers[recipe.input].values) {
      if (const std::optional<int64_t> id = id_of_number(*recipe.derived, value))
        bags.ids.push_back(*id);
      bags.end_bag();
    }
    return;
  }
  follow(recipe.members.front(), inputs, bags);
  for (IdBags more; const Recipe& member : std::span(recipe.members).subspan(1)) {
    follow(member, inputs, more);
    bags = crossed(bags, more);
  }
}

void take_bags(const Job& job, Inputs& inputs, std::vector<IdBags>& bags) {
  bags.resize(inputs.features.size());
  size_t f = 0;
  for (const TableConfig& table : job.embeddings.tables) {
    for (const size_t end = f + std::max<size_t>(1, table.features.size()); f < end; ++f) {
      follow(inputs.features[f], inputs, bags[f]);
      if (table.ids != Ids::kHash) continue;
      for (int64_t& id : bags[f].ids)
        id = static_cast<int64_t>(static_cast<uint64_t>(id) % table.rows);
    }
  }
}

// Checkpoints hold these digests, so the formula must stay.
void compute_digests(const std::vector<uint64_t>& origins, Features& features) {
  const size_t count = origins.size();
  features.digests.assign(count, 0);
  uint64_t* own = features.digests.data();
  const float* value = features.dense.data();
  for (size_t b = 0; b < count; ++b) {
    for (const float* end = value + features.dense.size() / count; value < end; ++value)
      own[b] = std::rotl(own[b], 7) + std::bit_cast<uint32_t>(*value);
  }
  for (size_t b = 0; b < features.weights.size(); ++b)
    own[b] = std::rotl(own[b], 7) + std::bit_cast<uint32_t>(features.weights[b]);
  for (size_t f = 0; f < features.bags.size(); ++f) {
    const IdBags& bags = features.bags[f];
    const uint64_t factor = random_bits(0, f) | 1;
    const int64_t* id = bags.ids.data();
    for (size_t b = 0; b < count; ++b) {
      for (const int64_t* end = bags.ids.data() + bags.ends[b]; id < end; ++id)
        own[b] += (static_cast<uint64_t>(*id) + 1) * factor;
    }
  }
  for (size_t b = 0; b < count; ++b)
    own[b] = random_bits(2 * origins[b] + (features.labels[b] == 1 ? 1 : 0), own[b]);
}

}  // namespace

void Features::take(const Job& job, Inputs& inputs) {
  labels.clear();
  weights.clear();
  groups.clear();
  const std::optional<double> threshold = job.data.label_threshold;
  for (const double label : inputs.labels)
    labels.push_back(static_cast<float>(!threshold || std::isnan(label) ? label
                                        : label >= threshold            ? 1
                                                                        : 0));
  for (size_t b = 0; b < inputs.count() && inputs.weight != kNoColumn; ++b) {
    const double weight = inputs.numbers[inputs.weight].values[b];
    weights.push_back(std::isnan(weight) ? 1 : static_cast<float>(weight));
  }
  for (size_t b = 0; b < inputs.count() && inputs.group != kNoColumn; ++b) {
    const IdBags& of_groups = inputs.bags[inputs.group];
    uint64_t& group = groups.emplace_back(0);
    for (int64_t i = of_groups.begin_of(b); i < of_groups.ends[b]; ++i)
      group = random_bits(group, of_groups.ids[i]);
  }
  scale_numbers(job, inputs, dense);
  take_bags(job, inputs, bags);
  keys.swap(inputs.keys);
  compute_digests(inputs.origins, *this);
  inputs.clear();
}

void Features::copy_to(Samples& samples, std::span<const int64_t> order) const {
  const auto copy = [&]<class T>(const std::vector<T>& from, std::vector<T>& to) {
    to = from;
    for (size_t b = 0, width = order.empty() ? 0 : from.size() / order.size(); b < order.size();
         ++b)
      std::copy_n(from.data() + order[b] * width, width, to.data() + b * width);
  };
  copy(labels, samples.labels);
  copy(weights, samples.weights);
  copy(groups, samples.groups);
  copy(dense, samples.dense);
  samples.keys = keys;
  samples.digest = std::accumulate(digests.begin(), digests.end(), uint64_t{0});
  samples.indices.clear();
  samples.offsets.resize(bags.size() * labels.size() + 1);
  int64_t* offset = samples.offsets.data();
  for (const IdBags& feature : bags) {
    int64_t next = std::ssize(samples.indices);
    samples.indices.insert(samples.indices.end(), feature.ids.begin(), feature.ids.end());
    if (order.empty()) {
      for (const int64_t end : feature.ends) *++offset = next + end;
    }
    for (const int64_t place : order) {
      for (int64_t at = feature.begin_of(place); at < feature.ends[place]; ++at)
        samples.indices[next++] = feature.ids[at];
      *++offset = next;
    }
  }
}

std::optional<int64_t> id_of_number(const DerivedConfig& derived, double value) {
  if (derived.has_boundaries()) {
    if (derived.reads_times()) value = in_seconds(value);
    const std::vector<double>& boundaries = derived.boundaries;
    return std::isnan(value) ? derived.distinct_ids() - 1
                             : std::ranges::upper_bound(boundaries, value) - boundaries.begin();
  }
  if (std::isnan(value)) return std::nullopt;
  // Monday is 0, and 1970 began on a Thursday.
  const double count = derived.type == Derivation::kHour
                           ? std::floor(in_seconds(value) / 3600)
                           : std::floor(in_seconds(value) / 86'400) + 3;
  const auto period = static_cast<double>(derived.distinct_ids());
  const double rest = std::fmod(count, period);
  return static_cast<int64_t>(rest < 0 ? rest + period : rest);
}

// 10^11 seconds are the year 5138, and as many thousandths are 1973.
double in_seconds(double time) {
  for (int unit = 0; unit < 3 && std::abs(time) >= 1e11; ++unit) time /= 1000;
  return time;
}

float squashed(double value) {
  static const std::array of_counts = [] {
    std::array<float, 4096> table{};
    for (size_t count = 0; count < table.size(); ++count)
      table[count] = squash(static_cast<double>(count));
    return table;
  }();
  if (value >= 0 && value < of_counts.size()) {
    if (const auto count = static_cast<int>(value); count == value) return of_counts[count];
  }
  return squash(value);
}

}  // namespace tbe
