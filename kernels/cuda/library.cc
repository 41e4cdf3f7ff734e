#include "kernels/cuda/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "tbe/error.h"

namespace tbe::cuda {

void* find_function(const std::string& file, const char* name) {
  if (void* linked = dlsym(RTLD_DEFAULT, name)) return linked;
  void* library = dlopen(file.c_str(), RTLD_NOW);
  if (library == nullptr) {
    const std::string reason = dlerror();
    library = dlopen((TBE_CUDA_LIBRARY_FOLDER "/" + file).c_str(), RTLD_NOW);
    if (library == nullptr) {
      throw SystemError(fmt::format("cannot load {}; add its folder to LD_LIBRARY_PATH", reason));
    }
  }
  if (void* function = dlsym(library, name)) return function;
  throw SystemError(fmt::format("{} is too old: it has no {}", file, name));
}

}  // namespace tbe::cuda
