// The files of page/, which the build joins into one.
#pragma once

#include <string>
#include <string_view>

namespace tbe {

/// The whole page, with this JSON in a script element.
std::string page_around(const std::string& data);

/// Whether a file that starts so is such a page, of this version or an earlier one.
bool is_page(std::string_view start);

}  // namespace tbe
