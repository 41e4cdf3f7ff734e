// Properties of a text file that its first rows show, though no single cell does.
#pragma once

#include <string>
#include <string_view>

#include "data/text/columns.h"

namespace tbe {

/// Tells decimal points from decimal commas by the dense columns. Throws InputError if their
/// numbers can be read in two ways.
Decimal find_decimal(const std::string& path, const Columns& columns);
/// The message for a number that can be read in two ways, such as 1,234.
std::string ambiguity_of(std::string_view number);

NegativeLabel find_negative_label(const std::string& path, const Columns& columns);

/// Throws InputError for a column whose ids were all printed with too few digits. One `1.23457e+06`
/// may be just that integer, but among many ids of that length some would need their last digit.
void refuse_rounded_ids(const std::string& path, const Job& job, const Columns& columns);

}  // namespace tbe
