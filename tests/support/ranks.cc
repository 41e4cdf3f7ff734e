#include "tests/support/ranks.h"

#include <gtest/gtest.h>

#include <thread>

#include "runtime/comm/mpi_communicator.h"
#include "runtime/comm/mpi_lifetime.h"

namespace tbe::test {
namespace {

void run_rank(const Comm& comm, const std::function<void(const Comm&)>& body) {
  SCOPED_TRACE(testing::Message() << "rank " << comm->rank() << " of " << comm->size());
  try {
    body(comm);
  } catch (const std::exception& failure) {
    ADD_FAILURE() << "threw: " << failure.what();
    comm->abort(failure.what());
  }
}

}  // namespace

void on_threads(int count, const std::function<void(const Comm&)>& body) {
  std::vector<std::jthread> threads;
  for (const Comm& comm : in_process_communicators(count)) {
    threads.emplace_back([comm, &body] { run_rank(comm, body); });
  }
}

void on_ranks(int count, const std::function<void(const Comm&)>& body) {
  if (!mpi_is_wanted()) {
    on_threads(count, body);
    return;
  }
  static const Comm world = world_communicator(60);
  ASSERT_LE(count, world->size());
  MPI_Comm chosen = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world->rank() < count ? 0 : MPI_UNDEFINED, 0, &chosen);
  if (chosen == MPI_COMM_NULL) return;
  // So low a limit that most messages go in parts.
  run_rank(mpi_communicator(chosen, {.timeout_seconds = 60, .max_message_bytes = 4000}), body);
  MPI_Comm_free(&chosen);
}

}  // namespace tbe::test
