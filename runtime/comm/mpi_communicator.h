// The ranks of an MPI communicator.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <memory>

#include "tbe/communicator.h"

namespace tbe {

struct MpiOptions {
  double timeout_seconds = 300;
  /// MPI counts in `int`, so a longer message goes in parts.
  size_t max_message_bytes = size_t{1} << 30;
};

/// Collective. It works on a duplicate of `parent`, whose own messages it never sees.
std::shared_ptr<Communicator> mpi_communicator(MPI_Comm parent, const MpiOptions& options);

}  // namespace tbe
