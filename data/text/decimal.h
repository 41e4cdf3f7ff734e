// Whether a file's numbers have decimal points or decimal commas.
#pragma once

#include <string>
#include <string_view>

#include "data/text/columns.h"

namespace tbe {

/// From the first rows of the dense columns. Throws InputError if those can be read in two ways.
Decimal find_decimal(const std::string& path, const Columns& columns);

/// Says that, of a text such as 1,234.
std::string ambiguity_of(std::string_view number);

}  // namespace tbe
