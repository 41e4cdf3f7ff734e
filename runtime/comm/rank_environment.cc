#include "runtime/comm/rank_environment.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <vector>

#include "base/processes.h"
#include "tbe/error.h"

namespace tbe {
namespace {

using Launcher = RankEnvironment::Launcher;
using Variables = std::initializer_list<const char*>;

constexpr const char* kTorchrunVariable = "TORCHELASTIC_RUN_ID";

// The value of the first that is set, or "".
std::string first_of(Variables variables) {
  for (const char* variable : variables) {
    if (const char* value = std::getenv(variable)) return value;
  }
  return "";
}

int number_from(Variables variables, int otherwise) {
  const std::string value = first_of(variables);
  return value.empty() ? otherwise : std::atoi(value.c_str());  // NOLINT(*-conversion)
}

// A launcher that a rank starts gives its own ranks other values.
std::string name_of_rank() {
  std::string name;
  for (const char* variable : {"PMIX_NAMESPACE", "PMIX_RANK", "PMI_RANK", "SLURM_JOB_ID",
                               "SLURM_STEP_ID", "SLURM_PROCID", "TORCHELASTIC_ERROR_FILE"})
    name += first_of({variable}) + "/";
  return fmt::format("{:x}", std::hash<std::string>()(name));
}

std::string own_claim() { return fmt::format("{}:{}", getpid(), name_of_rank()); }

// Names the sockets as /proc/PID/fd does. `server` ends in "/ADDRESS:PORT".
std::set<std::string> sockets_to(const std::string& server) {
  const size_t begin = server.rfind('/') + 1;
  const size_t colon = server.rfind(':');
  const std::string remote =
      fmt::format("{:08X}:{:04X}", inet_addr(server.substr(begin, colon - begin).c_str()),
                  std::strtol(server.substr(colon + 1).c_str(), nullptr, 10));
  std::set<std::string> sockets;
  std::ifstream table("/proc/net/tcp");
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
    if (fields.size() > 9 && fields[2] == remote)
      sockets.insert(fmt::format("socket:[{}]", fields[9]));
  }
  return sockets;
}

// A program that has started MPI without tbe has made no claim, but it is connected to the PMIx
// server of its launcher. A shell or a profiler that only wraps the rank is not.
bool an_ancestor_runs_mpi() {
  const std::string server =
      first_of({"PMIX_SERVER_URI2", "PMIX_SERVER_URI21", "PMIX_SERVER_URI4"});
  if (server.empty()) return false;
  const std::set<std::string> sockets = sockets_to(server);
  for (pid_t pid = getppid(); pid > 1 && !sockets.empty(); pid = parent_of(pid)) {
    std::error_code ignored;
    std::filesystem::directory_iterator file(fmt::format("/proc/{}/fd", pid), ignored);
    for (; file != end(file); file.increment(ignored)) {
      if (sockets.contains(std::filesystem::read_symlink(*file, ignored))) return true;
    }
  }
  return false;
}

// A shell between torchrun and this process only wraps it. Any other program there is the worker.
bool is_worker_of_torchrun() {
  pid_t parent = getppid();
  while (was_started_with(parent, kTorchrunVariable) && name_of_process(parent).ends_with("sh"))
    parent = parent_of(parent);
  return !was_started_with(parent, kTorchrunVariable);
}

// What is typed into `srun --pty bash` runs once, however many tasks there are. The tasks of an
// srun that is typed there inherit the variable, but have no terminal.
bool is_in_shell_of_srun() {
  return !first_of({"SLURM_PTY_PORT"}).empty() && std::ifstream("/dev/tty").is_open();
}

// The variables are those of Open MPI, then of PMIx under Slurm, then of MPICH.
RankEnvironment read_mpi_variables() {
  const int ranks = number_from({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}, 0);
  if (ranks == 1) return {};
  // A PMIx launcher of another kind does not tell the number, and leaves that to MPI.
  if (ranks == 0) return {Launcher::kMpi};
  const int rank = number_from({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}, 0);
  const int hosts = std::max(1, number_from({"SLURM_STEP_NUM_NODES"}, 1));
  return {Launcher::kMpi, rank, ranks,
          number_from({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}, rank),
          number_from({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}, (ranks - 1) / hosts + 1)};
}

RankEnvironment without_mpi(Launcher launcher, const char* size_variable) {
  const int ranks = number_from({size_variable}, 1);
  return ranks > 1 ? RankEnvironment{.launcher = launcher, .ranks = ranks} : RankEnvironment();
}

}  // namespace

RankEnvironment read_rank_environment() {
  if (runs_alone()) return {};
  const bool by_mpi = !first_of({"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_SIZE"}).empty();
  // The workers of one torchrun all inherit the variables of the one task that it is.
  if (!first_of({kTorchrunVariable}).empty() &&
      (!by_mpi || number_from({"LOCAL_WORLD_SIZE"}, 1) > 1)) {
    return is_worker_of_torchrun() ? without_mpi(Launcher::kTorchrun, "WORLD_SIZE")
                                   : RankEnvironment();
  }
  if (by_mpi) return read_mpi_variables();
  if (is_in_shell_of_srun()) return {};
  return without_mpi(Launcher::kSrunWithoutMpi, "SLURM_STEP_NUM_TASKS");
}

bool runs_alone() {
  if (first_of({"TBE_SINGLE_RANK"}) == "1") return true;
  const std::string owner = first_of({kRankOwnerVariable});
  if (owner.ends_with(":" + name_of_rank())) return owner != own_claim();
  return an_ancestor_runs_mpi();
}

std::string claim_rank() {
  const std::string claim = own_claim();
  if (!runs_alone() && first_of({kRankOwnerVariable}) != claim)
    setenv(kRankOwnerVariable, claim.c_str(), 1);
  return first_of({kRankOwnerVariable});
}

void check_rank_count(const RankEnvironment& environment, int mpi_ranks) {
  if (mpi_ranks >= environment.ranks) return;
  const char* launcher = "the launcher";
  const char* remedy = "use the mpirun of the MPI that tbe was built with, or srun --mpi=pmix";
  if (environment.launcher == Launcher::kSrunWithoutMpi) {
    launcher = "srun";
    remedy = "use srun --mpi=pmix, or in PyTorch call init_process_group before building tables";
  } else if (environment.launcher == Launcher::kTorchrun) {
    launcher = "torchrun";
    remedy = "use mpirun, or in PyTorch call init_process_group and use tbe_runtime.torch";
  }
  throw ConfigError(
      fmt::format("{} started {} processes, but MPI joins only {} of them into this job: {}. If "
                  "each process is meant to work alone, set TBE_SINGLE_RANK=1",
                  launcher, environment.ranks, mpi_ranks, remedy));
}

std::shared_ptr<Communicator> all_launched_ranks(double timeout_seconds) {
  std::shared_ptr<Communicator> world = world_communicator(timeout_seconds);
  check_rank_count(read_rank_environment(), world->size());
  return world;
}

}  // namespace tbe
