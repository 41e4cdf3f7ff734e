// Properties of a text file that its first rows show, though no single cell does.
#pragma once

#include <string>

#include "data/text/columns.h"

namespace tbe {

/// Tells decimal points from decimal commas by the numeric columns. Throws InputError if their
/// numbers can be read in two ways.
Decimal find_decimal(const std::string& path, const Inputs& inputs, const Columns& columns);

NegativeLabel find_negative_label(const std::string& path, const Columns& columns);

/// Throws InputError for a column whose ids were all printed with too few digits. One `1.23457e+06`
/// may be just that integer, but among many ids of that length some would need their last digit.
void refuse_rounded_ids(const std::string& path, const Inputs& inputs, const Columns& columns);

}  // namespace tbe
