#include "runtime/comm/mpi_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "base/library.h"
#include "tbe/error.h"

namespace tbe {

bool mpi_is_loaded() { return dlopen(TBE_MPI_FILE, RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

void* mpi_symbol(const char* name) {
  load_library(TBE_MPI_FILE, TBE_MPI_FOLDER, RTLD_NOW | RTLD_GLOBAL,
               "a job under mpirun needs MPI's library: install it (on Debian or Ubuntu, "
               "openmpi-bin), or add its folder to LD_LIBRARY_PATH");
  // A program that links MPI has its own copies of the constants, which come first.
  if (void* symbol = dlsym(RTLD_DEFAULT, name)) return symbol;
  throw SystemError(fmt::format("{} is too old: it has no {}", TBE_MPI_FILE, name));
}

}  // namespace tbe
