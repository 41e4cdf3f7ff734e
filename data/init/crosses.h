// Finds the pairs of columns whose values matter together, for `tbe init`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace tbe {

/// A column of categories. It has an id for each row.
using Categories = std::vector<uint64_t>;

/// Returns up to `most` pairs of columns, the strongest first, in whose combinations the labels
/// differ from what a logistic regression on all columns expects, by clearly more than chance.
std::vector<std::pair<size_t, size_t>> find_crosses(const std::vector<Categories>& columns,
                                                    const std::vector<float>& labels, size_t most);

}  // namespace tbe
