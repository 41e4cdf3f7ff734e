// Numbers, labels and times as people write them.
#pragma once

#include <optional>
#include <string>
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

/// Reads 0 or 1 from false or true.
std::optional<double> read_boolean(std::string_view text);

/// Returns the seconds from 1970, in UTC, of a time that follows ISO 8601 or else strptime's
/// `format`.
std::optional<double> read_time(std::string_view text, const std::string& format);

}  // namespace tbe
