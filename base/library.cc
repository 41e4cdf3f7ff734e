#include "base/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "tbe/error.h"

namespace tbe {

void* load_library(const std::string& file, const std::string& folder, int flags,
                   const std::string& remedy) {
  if (void* library = dlopen(file.c_str(), flags)) return library;
  const std::string reason = dlerror();
  if (void* library = dlopen((folder + "/" + file).c_str(), flags)) return library;
  throw SystemError(fmt::format("cannot load {}; {}", reason, remedy));
}

}  // namespace tbe
