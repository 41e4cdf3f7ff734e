// MPI is loaded only by a job that runs under it. So nothing may name its functions but through
// `TBE_MPI`.
#pragma once

#include <mpi.h>

namespace tbe {

/// Whether the program, or anything in it, has loaded the MPI that tbe was built for.
bool mpi_is_loaded();
/// Loads MPI if need be. Throws SystemError.
void* mpi_symbol(const char* name);

}  // namespace tbe

#define TBE_MPI_SYMBOL(type, name)                       \
  [] {                                                   \
    static void* const address = tbe::mpi_symbol(#name); \
    return reinterpret_cast<type>(address);              \
  }()

#define TBE_MPI(function) TBE_MPI_SYMBOL(decltype(&(function)), function)

// Open MPI's constants, such as MPI_COMM_WORLD, are addresses in its library.
#ifdef OMPI_PREDEFINED_GLOBAL
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL TBE_MPI_SYMBOL
#endif
