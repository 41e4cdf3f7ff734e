#include "tbe/version.h"

namespace tbe {

const char* version() { return TBE_VERSION; }

}  // namespace tbe
