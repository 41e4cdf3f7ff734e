#include "launcher/mpirun.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/poll.h"
#include "launcher/environment.h"

namespace tbe {

namespace fs = std::filesystem;

constexpr const char* kProbe = "true";

Mpirun::Mpirun(std::vector<std::string> command) : command_(std::move(command)) { adopt_orphans(); }

fs::path Mpirun::make_folder(const fs::path& parent) {
  std::string name = parent / "tbe-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) refuse_path("make a folder in", parent, errno);
  return folders_.emplace_back(name);
}

std::unique_ptr<Process> Mpirun::start(const std::vector<Host>& hosts,
                                       const std::vector<std::string>& program,
                                       Process::Listener listener) {
  std::vector<std::string> slots(hosts.size());
  std::ranges::transform(hosts, slots.begin(), [](const Host& host) {
    return fmt::format("{}:{}", host.name, host.slots);
  });
  std::vector<std::string> command = command_;
  if (spans_hosts(hosts) && program.front() != kProbe) forward_variables(command);
  command.insert(command.end(),
                 {"-n", std::to_string(count_slots(hosts)), "--host",
                  fmt::format("{}", fmt::join(slots, ",")), "--oversubscribe", "--tag-output"});
  // The ranks bind themselves, since each knows its own host's cores.
  if (std::ranges::count(command_, "--bind-to") == 0)
    command.insert(command.end(), {"--bind-to", "none"});
  if (geteuid() == 0) command.emplace_back("--allow-run-as-root");
  command.insert(command.end(), program.begin(), program.end());

  // An mpirun that has to be killed leaves its files behind, so they go where they can be found.
  // Each setting has one name in Open MPI 4 and another in 5. Other hosts lack these folders.
  std::vector<std::string> variables;
  const auto place = [&](const fs::path& parent, std::initializer_list<const char*> names) {
    const std::string folder = make_folder(parent);
    for (const char* name : names) variables.push_back(name + ("=" + folder));
  };
  if (program.front() == kProbe) {
    place(fs::temp_directory_path(),
          {"OMPI_MCA_orte_local_tmpdir_base", "PRTE_MCA_prte_local_tmpdir_base"});
  } else if (!spans_hosts(hosts)) {
    place(fs::temp_directory_path(), {"OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base"});
    if (access("/dev/shm", W_OK) == 0)
      place("/dev/shm",
            {"OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory"});
  }
  return std::make_unique<Process>(command, variables, std::move(listener));
}

std::vector<Host> Mpirun::reachable(const std::vector<Host>& hosts, double seconds,
                                    const std::function<bool()>& should_stop) {
  constexpr size_t kAtOnce = 32;
  std::vector<Host> found;
  for (size_t first = 0; first < hosts.size() && !should_stop(); first += kAtOnce) {
    std::vector<std::unique_ptr<Process>> probes;
    for (size_t i = first; i < std::min(hosts.size(), first + kAtOnce); ++i)
      probes.push_back(start({{hosts[i].name, 1}}, {kProbe}, [](int, std::string_view) {}));
    const auto deadline = deadline_in(seconds);
    for (size_t i = 0; i < probes.size(); ++i) {
      while (!probes[i]->wait(0.05) && std::chrono::steady_clock::now() < deadline &&
             !should_stop()) {
      }
      if (probes[i]->wait(0) == 0) found.push_back(hosts[first + i]);
    }
    probes.clear();
    clean_up();
  }
  return found;
}

void Mpirun::clean_up() {
  end_orphans();
  std::error_code ignored;
  for (const fs::path& folder : std::exchange(folders_, {})) fs::remove_all(folder, ignored);
}

}  // namespace tbe
