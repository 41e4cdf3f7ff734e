#include "launcher/environment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <regex>
#include <string_view>

#include "launcher/process.h"

namespace tbe {
namespace {

std::vector<std::string> variables_like(std::initializer_list<std::string_view> prefixes) {
  std::vector<std::string> names;
  for (char** each = environ; *each != nullptr; ++each) {
    const std::string_view entry = *each;
    if (std::ranges::any_of(prefixes, [&](auto prefix) { return entry.starts_with(prefix); }))
      names.emplace_back(entry.substr(0, entry.find('=')));
  }
  return names;
}

// Open MPI's mca_base_env_list, which the user or the site may have set in the environment or a
// file.
std::string configured_variable_list(const std::filesystem::path& mpirun) {
  const std::filesystem::path program = mpirun.parent_path() / "ompi_info";
  if (!std::filesystem::exists(program)) return "";
  std::string output;
  Process({program, "--parsable", "--level", "9", "--param", "mca", "base"}, {},
          [&](int, std::string_view text) { output += text; })
      .wait(30);
  std::smatch found;
  std::regex_search(output, found, std::regex(":mca_base_env_list:value:\"?([^\"\n]*)"));
  return found.str(1);
}

bool describes_this_host(const std::string& name) {
  if (name == "NCCL_HOSTID") return true;
  if (name != "CUDA_VISIBLE_DEVICES") return false;
  // Slurm gives each node its own value, and a list of UUIDs names the GPUs of one host.
  const char* const value = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string_view devices = value == nullptr ? "" : value;
  return std::getenv("SLURM_JOB_ID") != nullptr || devices.find("GPU-") != devices.npos ||
         devices.starts_with("MIG-");
}

}  // namespace

// Only names go on the command line, which other users can read. Ours come before the user's own,
// since the last setting of a variable counts.
void forward_variables(std::vector<std::string>& mpirun) {
  std::vector<std::string> names =
      variables_like({"NCCL_", "CUDA_", "UCX_", "FI_", "LD_LIBRARY_PATH="});
  std::erase_if(names, describes_this_host);
  if (names.empty()) return;

  // Open MPI refuses -x beside its other way of listing variables.
  if (const std::string list = configured_variable_list(find_program(mpirun.front()));
      !list.empty())
    mpirun.insert(mpirun.end(), {"--mca", "mca_base_env_list", list});
  const auto list = std::ranges::find(mpirun, "mca_base_env_list");
  if (mpirun.end() - list > 1) {
    list[1] = fmt::format("{};{}", fmt::join(names, ";"), list[1]);
    return;
  }
  for (const std::string& name : names) mpirun.insert(mpirun.begin() + 1, {"-x", name});
}

// The user's own settings of Open MPI and PMIx stay.
void forget_enclosing_job() {
  unsetenv("TBE_SINGLE_RANK");
  if (std::getenv("PMIX_RANK") == nullptr) return;
  const std::vector<std::string> names =
      std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr
          ? variables_like({"PMIX_"})
          : variables_like({"PMIX_", "OMPI_COMM_", "OMPI_UNIVERSE_", "OMPI_MCA_ess",
                            "OMPI_MCA_orte_", "OMPI_MCA_pmix="});
  for (const std::string& name : names) {
    if (!name.starts_with("PMIX_MCA_")) unsetenv(name.c_str());
  }
}

}  // namespace tbe
