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
  /// The program, and the user's own arguments for it.
  explicit Mpirun(std::vector<std::string> command);
  Mpirun(const Mpirun&) = delete;
  Mpirun& operator=(const Mpirun&) = delete;
  ~Mpirun() { clean_up(); }

  /// With a rank in each slot.
  std::unique_ptr<Process> start(const std::vector<Host>& hosts,
                                 const std::vector<std::string>& program,
                                 Process::Listener listener);

  /// Those on which it can run a program within the seconds. It gives up early if `gives_up` says
  /// so.
  std::vector<Host> reachable(const std::vector<Host>& hosts, double seconds,
                              const std::function<bool()>& should_stop);

  /// Ends what all its calls have left running on this host, and deletes their files.
  void clean_up();

 private:
  std::filesystem::path make_folder(const std::filesystem::path& parent);

  std::vector<std::string> command_;
  std::vector<std::filesystem::path> folders_;
};

}  // namespace tbe
