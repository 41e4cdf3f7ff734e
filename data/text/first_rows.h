// What the first rows of a text file tell of all its rows, and no single cell does.
#pragma once

#include <string>

#include "data/text/columns.h"

namespace tbe {

NegativeLabel find_negative_label(const std::string& path, const Columns& columns);

/// Throws InputError for a column whose ids were all printed with too few digits. One `1.23457e+06`
/// may be just that integer, but among many ids of that length some would need their last digit.
void refuse_rounded_ids(const std::string& path, const Job& job, const Columns& columns);

}  // namespace tbe
