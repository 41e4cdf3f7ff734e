// What a process's environment says of its place in a job, before it has met any peer.
#pragma once

#include <memory>
#include <string>

#include "tbe/communicator.h"

namespace tbe {

struct RankEnvironment {
  /// The last two start several processes, but give them no MPI.
  enum class Launcher { kNone, kMpi, kSrunWithoutMpi, kTorchrun };

  Launcher launcher = Launcher::kNone;
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  int local_ranks = 1;
};

/// It is that of a single process if `runs_alone()`.
RankEnvironment read_rank_environment();

/// True if the launcher's variables are not meant for this process: a rank has started it, or
/// TBE_SINGLE_RANK=1 says so.
bool runs_alone();

constexpr const char* kRankOwnerVariable = "TBE_RANK_OWNER";
/// Tells the processes that this one starts that it is the rank, by setting that variable. Returns
/// the value.
std::string claim_rank();

/// Throws ConfigError, with the remedy, if the launcher started more processes than MPI has ranks.
void check_rank_count(const RankEnvironment& environment, int mpi_ranks);

/// `world_communicator`, for a caller that has no other way to its peers. So it is also refused
/// under torchrun.
std::shared_ptr<Communicator> all_launched_ranks(double timeout_seconds);

}  // namespace tbe
