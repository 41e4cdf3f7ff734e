// Starts and ends MPI for a process whose owner has not, both under a deadline.
#pragma once

namespace tbe {

/// True if the owner initialized MPI, or a launcher started this process as one of several. It
/// is false in a program that a rank has started.
bool mpi_is_wanted();

/// Does nothing if MPI runs already. Throws CommunicationError if not all ranks join in time.
void start_mpi(double timeout_seconds);

/// After a failure, finalizing would wait for ranks that never come.
void skip_mpi_finalize() noexcept;

}  // namespace tbe
