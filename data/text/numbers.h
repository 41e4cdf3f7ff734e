// Numbers and labels as people write them.
#pragma once

#include <optional>
#include <string_view>

#include "config/job.h"

namespace tbe {

/// True for an empty text, NA, NaN, null and the like, and for infinity under Numbers::kFormatted.
bool is_missing(std::string_view text, Numbers rule);

/// Reads a finite number with this decimal mark, '.' or ','. The other mark may set off thousands.
/// Numbers::kFormatted also takes what a spreadsheet shows, such as `-1 931,97 €` or `12%`.
std::optional<double> read_number(std::string_view text, char decimal_mark, Numbers rule);

/// Reads 0 or 1 from a number or a word such as true or no. Numbers::kFormatted also reads -1.
std::optional<float> read_label(std::string_view text, Numbers rule);

/// Returns sign(x) log(1 + |x|), which is what the model gets.
float squashed(double value);

}  // namespace tbe
