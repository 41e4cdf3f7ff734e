#pragma once

namespace tbe {

/// Such as "0.1.0".
const char* version();

}  // namespace tbe
