// Which of the launcher's environment variables reach the ranks.
#pragma once

#include <string>
#include <vector>

namespace tbe {

/// Ranks on other hosts get only the variables that mpirun is told of. This adds those that steer
/// NCCL, CUDA, the network and the loader to the `mpirun` command.
void forward_variables(std::vector<std::string>& mpirun);

/// A launcher that a rank has started inherits that rank's variables, under which mpirun refuses to
/// run. This removes them and TBE_SINGLE_RANK, and must come before any thread starts.
void forget_enclosing_job();

}  // namespace tbe
