// Libraries that are loaded when first needed, so that a program starts on a machine without them.
#pragma once

#include <string>

namespace tbe {

/// Loads `file` from the loader's path, or else from `folder`, with `dlopen`'s flags. Throws
/// SystemError, whose message ends with the `remedy`.
void* load_library(const std::string& file, const std::string& folder, int flags,
                   const std::string& remedy);

}  // namespace tbe
