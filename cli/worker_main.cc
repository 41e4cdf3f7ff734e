// tbe-worker: runs its command on all ranks, and ends them together with one message.

#include <exception>

#include "base/console.h"
#include "cli/run_main.h"
#include "cli/worker_command.h"
#include "runtime/comm/peers.h"
#include "runtime/comm/rank_environment.h"
#include "tbe/error.h"
#include "worker/supervision.h"

namespace tbe {
namespace {

int run_on(Peers& peers, const Command& command, const std::exception_ptr& unparsed) {
  try {
    peers.agree("start-up", [&] {
      if (unparsed) std::rethrow_exception(unparsed);
    });
    command.run(peers.communicator());
    if (command.supervision) command.supervision->leave(nullptr);
    return 0;
  } catch (const std::exception& failure) {
    if (command.supervision) command.supervision->leave(&failure);
    const auto* error = dynamic_cast<const Error*>(&failure);
    if (error == nullptr || !error->on_every_rank()) {
      report(failure);
      peers.communicator()->abort(failure.what());
      return exit_status(failure);
    }
    if (peers.rank() == 0) report(failure);
    // mpirun ends the job when the first rank leaves.
    peers.barrier("exit");
    return exit_status(failure);
  }
}

std::shared_ptr<Communicator> join(const Command& command) {
  try {
    return all_launched_ranks(command.timeout_seconds);
  } catch (const ConfigError& failure) {
    // Otherwise the other processes would report that this one has died.
    if (command.supervision) command.supervision->leave(&failure);
    throw;
  }
}

// The job file is read first because it holds the deadline for joining. A rank that cannot read it
// joins all the same, to tell the others.
int run(int argc, char** argv) {
  Command command;
  std::exception_ptr unparsed;
  try {
    command = parse_command(argc, argv);
    if (!command.run) return 0;
  } catch (const std::exception&) {
    unparsed = std::current_exception();
  }
  Peers peers(join(command));
  return run_on(peers, command, unparsed);
}

}  // namespace
}  // namespace tbe

int main(int argc, char** argv) { return tbe::run_main(tbe::run, argc, argv); }
