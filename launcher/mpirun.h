// How the launcher calls Open MPI's mpirun.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "launcher/hosts.h"
#include "launcher/process.h"

namespace tbe {

class Mpirun {
 public:
  /// `command` is the mpirun program, followed by the user's own arguments for it.
  explicit Mpirun(std::vector<std::string> command);
  Mpirun(const Mpirun&) = delete;
  Mpirun& operator=(const Mpirun&) = delete;
  ~Mpirun() { clean_up(); }

  /// Starts `program` with a rank in each slot.
  std::unique_ptr<Process> start(const std::vector<Host>& hosts,
                                 const std::vector<std::string>& program,
                                 Process::Listener listener);

  /// Returns the hosts on which mpirun can run a program within `seconds`. It gives up early if
  /// `should_stop` returns true.
  std::vector<Host> reachable(const std::vector<Host>& hosts, double seconds,
                              const std::function<bool()>& should_stop);

  /// Ends the processes that earlier calls have left on this host, and deletes their files.
  void clean_up();

 private:
  std::filesystem::path make_folder(const std::filesystem::path& parent);

  std::vector<std::string> command_;
  std::vector<std::filesystem::path> folders_;
};

}  // namespace tbe
