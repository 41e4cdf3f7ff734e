// Samples as runs of bytes that stand alone, so that they can be shuffled and sent to other ranks.
#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "data/features.h"

namespace tbe {

/// A sample starts with this. Its dense values follow, then the sizes of its bags and of its keys
/// in 32 bits each, then its ids, and then the text of its keys.
struct PackedHead {
  /// Where it stands in the order of training.
  int64_t place = 0;
  /// The size of the whole sample.
  int64_t bytes = 0;
  uint64_t digest = 0;
  uint64_t group = 0;
  float label = 0;
  float weight = 0;

  static PackedHead of(const char* sample) {
    PackedHead head;
    std::memcpy(&head, sample, sizeof(head));
    return head;
  }
};

/// What all samples of a job have alike.
struct PackedShape {
  PackedShape(const Job& job, size_t key_columns);

  size_t dense = 0;
  size_t features = 0;
  size_t keys = 0;
  bool has_weights = false;
  bool has_groups = false;
  /// The size of a sample whose bags are as long as the job expects.
  double usual_bytes = 0;

  size_t sizes_offset() const { return sizeof(PackedHead) + dense * sizeof(float); }
  size_t ids_offset() const { return sizes_offset() + (features + keys) * sizeof(uint32_t); }
};

/// Returns the samples one after another. `places` has one for each.
std::vector<char> pack(const PackedShape& shape, const Features& features,
                       std::span<const int64_t> places);

/// Fills all of `samples` but its global count.
void unpack(const PackedShape& shape, std::span<const char* const> packed, Samples& samples);

}  // namespace tbe
