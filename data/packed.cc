#include "data/packed.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "config/validate.h"

namespace tbe {
namespace {

// Columns turn into rows and back for so many samples at a time, which stay in the first cache.
constexpr size_t kTile = 32;

template <class T>
void put(char*& to, T value) {
  std::memcpy(to, &value, sizeof(T));
  to += sizeof(T);
}

template <class T>
T get(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

std::vector<int64_t> sizes_of_samples(const PackedShape& shape, const Features& features) {
  std::vector<int64_t> ends(features.labels.size());
  for (const IdBags& bags : features.bags) {
    for (size_t b = 0; b < ends.size(); ++b) ends[b] += bags.ends[b];
  }
  std::vector<int64_t> sizes(ends.size());
  for (size_t b = 0; b < sizes.size(); ++b) {
    size_t bytes = shape.ids_offset() + sizeof(int64_t) * (ends[b] - (b == 0 ? 0 : ends[b - 1]));
    for (size_t k = 0; k < shape.keys; ++k) bytes += features.keys[b * shape.keys + k].size();
    sizes[b] = static_cast<int64_t>(bytes);
  }
  return sizes;
}

// Takes everything but the ids and the keys, and leaves each bag's size in place of its end.
void unpack_starts(const PackedShape& shape, std::span<const char* const> packed,
                   Samples& samples) {
  const size_t count = packed.size();
  for (size_t first = 0; first < count; first += kTile) {
    const size_t end = std::min(count, first + kTile);
    for (size_t b = first; b < end; ++b) {
      // Shuffled samples lie far apart.
      for (size_t at = 0; at < shape.ids_offset() && b + kTile < count; at += 64)
        __builtin_prefetch(packed[b + kTile] + at);
      const PackedHead head = PackedHead::of(packed[b]);
      samples.digest += head.digest;
      samples.labels[b] = head.label;
      if (shape.has_weights) samples.weights[b] = head.weight;
      if (shape.has_groups) samples.groups[b] = head.group;
      std::copy_n(packed[b] + sizeof(head), shape.dense * sizeof(float),
                  reinterpret_cast<char*>(samples.dense.data() + b * shape.dense));
    }
    for (size_t f = 0; f < shape.features; ++f) {
      int64_t* sizes = samples.offsets.data() + 1 + f * count;
      const size_t at = shape.sizes_offset() + f * sizeof(uint32_t);
      for (size_t b = first; b < end; ++b) sizes[b] = get<uint32_t>(packed[b] + at);
    }
  }
}

}  // namespace

PackedShape::PackedShape(const Job& job, size_t key_columns)
    : dense(job.dense_inputs()),
      keys(key_columns),
      has_weights(!job.data.weight.empty()),
      has_groups(!job.data.group.empty()) {
  for (const TableConfig& table : job.embeddings.tables) {
    const size_t own = features_of(table).size();
    features += own;
    usual_bytes += sizeof(int64_t) * static_cast<double>(own) * table.bag_size;
  }
  usual_bytes += static_cast<double>(ids_offset());
}

std::vector<char> pack(const PackedShape& shape, const Features& features,
                       std::span<const int64_t> places) {
  const std::vector<int64_t> sizes = sizes_of_samples(shape, features);
  std::vector<char> bytes(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}));
  char* to = bytes.data();
  for (size_t b = 0; b < sizes.size(); ++b) {
    put(to, PackedHead{places[b], sizes[b], features.digests[b],
                       shape.has_groups ? features.groups[b] : 0, features.labels[b],
                       shape.has_weights ? features.weights[b] : 1});
    char* sizes_to =
        std::copy_n(reinterpret_cast<const char*>(features.dense.data() + b * shape.dense),
                    shape.dense * sizeof(float), to);
    to = sizes_to + (shape.features + shape.keys) * sizeof(uint32_t);
    for (const IdBags& bags : features.bags) {
      const int64_t* id = bags.ids.data() + bags.begin_of(b);
      const int64_t* const end = bags.ids.data() + bags.ends[b];
      put(sizes_to, static_cast<uint32_t>(end - id));
      if (id + 1 == end) put(to, *id++);
      while (id < end) put(to, *id++);
    }
    for (const std::string& key : std::span(features.keys).subspan(b * shape.keys, shape.keys)) {
      put(sizes_to, static_cast<uint32_t>(key.size()));
      to = std::ranges::copy(key, to).out;
    }
  }
  return bytes;
}

void unpack(const PackedShape& shape, std::span<const char* const> packed, Samples& samples) {
  const size_t count = packed.size();
  samples.digest = 0;
  samples.labels.resize(count);
  samples.weights.resize(shape.has_weights ? count : 0);
  samples.groups.resize(shape.has_groups ? count : 0);
  samples.dense.resize(count * shape.dense);
  samples.keys.resize(count * shape.keys);
  samples.offsets.resize(shape.features * count + 1);
  unpack_starts(shape, packed, samples);
  std::partial_sum(samples.offsets.begin(), samples.offsets.end(), samples.offsets.begin());
  samples.indices.resize(samples.offsets.back());

  std::array<const char*, kTile> next{};
  for (size_t first = 0; first < count; first += kTile) {
    const size_t tile = std::min(kTile, count - first);
    for (size_t b = 0; b < tile; ++b) next[b] = packed[first + b] + shape.ids_offset();
    for (size_t f = 0; f < shape.features; ++f) {
      const int64_t* offsets = samples.offsets.data() + f * count + first;
      int64_t* id = samples.indices.data() + offsets[0];
      for (size_t b = 0; b < tile; ++b) {
        const size_t size = offsets[b + 1] - offsets[b];
        if (size == 1) {
          *id = get<int64_t>(next[b]);
        } else if (size > 1) {
          std::memcpy(id, next[b], size * sizeof(int64_t));
        }
        id += size;
        next[b] += size * sizeof(int64_t);
      }
    }
    for (size_t i = 0; i < tile * shape.keys; ++i) {
      const size_t b = i / shape.keys;
      const size_t at = shape.sizes_offset() + (shape.features + i % shape.keys) * sizeof(uint32_t);
      next[b] += samples.keys[first * shape.keys + i]
                     .assign(next[b], get<uint32_t>(packed[first + b] + at))
                     .size();
    }
  }
}

}  // namespace tbe
