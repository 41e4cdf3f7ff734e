#include "runtime/comm/mpi_lifetime.h"

#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <future>
#include <mutex>
#include <thread>

#include "base/fork.h"
#include "base/poll.h"
#include "runtime/comm/mpi_library.h"
#include "runtime/comm/rank_environment.h"
#include "tbe/error.h"

namespace tbe {
namespace {

// MPI_Init and MPI_Finalize wait for all ranks, cannot be interrupted, and must run on one thread.
// So they get a thread of their own, which the caller can stop waiting for.
struct Lifetime {
  double timeout_seconds = 0;
  ProcessOfOrigin origin;
  std::promise<void> started;
  std::promise<void> exiting;
  std::promise<void> finalized;

  void run() {
    int provided = 0;
    TBE_MPI(MPI_Init_thread)(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
    started.set_value();
    exiting.get_future().wait();
    int done = 0;
    TBE_MPI(MPI_Finalized)(&done);
    if (done == 0) TBE_MPI(MPI_Finalize)();
    finalized.set_value();
  }
};

std::atomic<bool> skip_finalize = false;

// A process that fails leaves at once, and mpirun ends the others.
void finalize_at_exit(int status, void* argument) {
  auto* lifetime = static_cast<Lifetime*>(argument);
  if (status != 0 || skip_finalize || lifetime->origin.is_forked()) return;
  const std::future<void> finalized = lifetime->finalized.get_future();
  lifetime->exiting.set_value();
  if (finalized.wait_until(deadline_in(lifetime->timeout_seconds)) == std::future_status::ready)
    return;
  // There is no caller left to tell, and mpirun is about to end the job without a reason.
  fmt::print(stderr,
             "tbe: this rank waited {} s for the others to exit, and ends the job; if they work on "
             "for longer, raise runtime.timeout_seconds\n",
             lifetime->timeout_seconds);
}

bool mpi_runs() {
  int initialized = 0;
  if (mpi_is_loaded()) TBE_MPI(MPI_Initialized)(&initialized);
  return initialized != 0;
}

}  // namespace

bool mpi_is_wanted() {
  if (mpi_runs()) return !runs_alone();
  return read_rank_environment().launcher == RankEnvironment::Launcher::kMpi;
}

void start_mpi(double timeout_seconds) {
  static std::mutex mutex;
  static Lifetime* lifetime = nullptr;  // never freed: its thread may outlive every destructor
  static std::shared_future<void> started;
  const std::scoped_lock lock(mutex);
  if (lifetime == nullptr) {
    if (mpi_runs()) return;
    mpi_symbol("MPI_Init_thread");  // here, where a missing library can be reported
    lifetime = new Lifetime();
    lifetime->timeout_seconds = timeout_seconds;
    started = lifetime->started.get_future();
    std::thread(&Lifetime::run, lifetime).detach();
  }
  if (!block_until(timeout_seconds, [](auto time) {
        return started.wait_until(time) == std::future_status::ready;
      })) {
    throw CommunicationError(
        fmt::format("not all ranks joined the job within {} s; if one is only slow to start, raise "
                    "runtime.timeout_seconds, and if this process is meant to work alone, set "
                    "TBE_SINGLE_RANK=1",
                    timeout_seconds));
  }
  // Registered after MPI's own handlers, so that it runs before them.
  [[maybe_unused]] static const int registered = on_exit(finalize_at_exit, lifetime);
}

void skip_mpi_finalize() noexcept { skip_finalize = true; }

}  // namespace tbe
