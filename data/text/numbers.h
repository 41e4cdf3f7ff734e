// Numbers and labels as people write them.
#pragma once

#include <optional>
#include <string_view>

#include "config/job.h"

namespace tbe {

/// Empty, NA, NaN, null and their like. Under Numbers::kFormatted, an infinity too.
bool is_missing(std::string_view text, Numbers rule);

/// None unless it is a finite number with this decimal mark, '.' or ','. The other may set off
/// thousands. Numbers::kFormatted also takes what a spreadsheet shows, such as `-1 931,97 €` or
/// `12%`.
std::optional<double> read_number(std::string_view text, char decimal_mark, Numbers rule);

/// 0 or 1, from a number or from words such as true and no. Numbers::kFormatted also reads -1.
std::optional<float> read_label(std::string_view text, Numbers rule);

/// What the model gets: sign(x) log(1 + |x|).
float squashed(double value);

}  // namespace tbe
