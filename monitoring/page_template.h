// The files of page/, which the build joins into one.
#pragma once

#include <string>
#include <string_view>

namespace tbe {

/// The whole page, with this JSON in a script element.
std::string page_around(const std::string& data);

/// Whether these first bytes are those of such a page, from this version or an earlier one.
bool is_page(std::string_view start);

}  // namespace tbe
