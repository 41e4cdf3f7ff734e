#include "kernels/cuda/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "base/library.h"
#include "tbe/error.h"

namespace tbe::cuda {

void* find_function(const std::string& file, const char* name) {
  if (void* linked = dlsym(RTLD_DEFAULT, name)) return linked;
  void* library =
      load_library(file, TBE_CUDA_LIBRARY_FOLDER, RTLD_NOW, "add its folder to LD_LIBRARY_PATH");
  if (void* function = dlsym(library, name)) return function;
  throw SystemError(fmt::format("{} is too old: it has no {}", file, name));
}

}  // namespace tbe::cuda
