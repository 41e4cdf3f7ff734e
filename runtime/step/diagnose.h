// Puts into words what is wrong with a batch.
#pragma once

#include <cstdint>
#include <string>

#include "tbe/config.h"
#include "tbe/embeddings.h"

namespace tbe {

/// The number of samples. It reads only the sizes, and throws InputError if they cannot be right.
int64_t samples_of(size_t offsets, size_t ids, int64_t features);

/// The same for a batch that gives each feature its number of bags.
void check_batch_sizes(std::span<const int64_t> sizes, size_t offsets, size_t ids,
                       int64_t features);

/// For a batch in host memory that the router has found fault with.
std::string diagnose(const Config& config, const Batch& batch, std::span<const int64_t> bag_counts,
                     int rank);

}  // namespace tbe
