// NCCL's non-blocking communicator over MPI, for the first ranks of MPI_COMM_WORLD. A call's work
// reaches its stream only once the caller has polled for that.

#include <mpi.h>
#include <nccl.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "tests/emulator/emulator.h"

using namespace tbe::emulator;

namespace {

struct Transfer {
  char* memory;
  int peer;
  bool incoming;
  /// MPI may touch it at any time, which it could not do with device memory.
  std::vector<char> copy;
  MPI_Request request = MPI_REQUEST_NULL;
};

struct Call {
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
  /// What arrives is added up, in the order of the transfers.
  bool reduces = false;
  bool started = false;
};

std::atomic<int> breakages = 0;
thread_local std::shared_ptr<Call> group;

}  // namespace

// NOLINTBEGIN(readability-i*-naming, readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  int rank;
  int size;
  int tag;
  int breakages_at_start = breakages;
  bool in_progress = true;
  bool aborted = false;
  std::shared_ptr<Call> due{};
  int64_t issued = 0;
  int64_t finished = 0;
  /// A real device goes on while its host is busy elsewhere, and the peers rely on that.
  std::jthread device{[this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      run_until([this] { return finished == issued; });
    }
  }};
};

namespace {

void start(Call& call) {
  call.started = true;
  const ncclComm& comm = *call.comm;
  for (Transfer& each : call.transfers) {
    const auto bytes = static_cast<int>(each.copy.size());
    if (!each.incoming) std::memcpy(each.copy.data(), each.memory, bytes);
    if (each.peer == comm.rank) {
      if (each.incoming) each.copy = (&each - 1)->copy;  // the send comes just before
    } else if (each.incoming) {
      MPI_Irecv(each.copy.data(), bytes, MPI_BYTE, each.peer, comm.tag, MPI_COMM_WORLD,
                &each.request);
    } else {
      MPI_Isend(each.copy.data(), bytes, MPI_BYTE, each.peer, comm.tag, MPI_COMM_WORLD,
                &each.request);
    }
  }
}

bool attempt(Call& call) {
  if (!call.started) start(call);
  for (Transfer& each : call.transfers) {
    int done = 1;
    if (each.request != MPI_REQUEST_NULL) MPI_Test(&each.request, &done, MPI_STATUS_IGNORE);
    if (done == 0) return false;
  }
  for (const Transfer& each : call.transfers) {
    if (!each.incoming) continue;
    if (!call.reduces || each.peer == 0) {
      std::memcpy(each.memory, each.copy.data(), each.copy.size());
      continue;
    }
    for (size_t i = 0; i < each.copy.size() / sizeof(float); ++i) {
      reinterpret_cast<float*>(each.memory)[i] +=
          reinterpret_cast<const float*>(each.copy.data())[i];
    }
  }
  return true;
}

void issue(const std::shared_ptr<Call>& call) {
  ncclComm& comm = *call->comm;
  enqueue_until(call->stream, [call, &comm, turn = comm.issued++] {
    if (comm.aborted) {
      static auto* const abandoned =
          new std::vector<std::shared_ptr<Call>>();  // MPI may still use them
      abandoned->push_back(call);
    } else if (turn != comm.finished) {
      fail("NCCL calls of one communicator are not ordered on the device");
    } else if (!attempt(*call)) {
      return false;
    }
    return ++comm.finished, true;
  });
}

ncclResult_t add(const void* memory, size_t bytes, int peer, bool incoming, ncclComm_t comm,
                 cudaStream_t stream) {
  if (!group) fail("a send or receive outside a group would wait for its peer alone");
  if (comm->in_progress) return ncclInvalidUsage;
  require_device_memory(memory, bytes);
  group->comm = comm;
  group->stream = stream;
  group->transfers.push_back(
      {static_cast<char*>(const_cast<void*>(memory)), peer, incoming, std::vector<char>(bytes)});
  return ncclSuccess;
}

}  // namespace

void tbe::emulator::break_nccl() { ++breakages; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int tag = 0;
  *id = {};
  std::memcpy(id->internal, &++tag, sizeof(tag));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) fail("a blocking communicator has no deadline");
  int tag = 0;
  std::memcpy(&tag, id.internal, sizeof(tag));
  *comm = new ncclComm{rank, size, tag};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const auto held = lock();
  if (comm->in_progress && coin()) {
    if (comm->due) issue(std::exchange(comm->due, nullptr));
    comm->in_progress = false;
  }
  *state = comm->breakages_at_start != breakages ? ncclRemoteError
           : comm->in_progress                   ? ncclInProgress
                                                 : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return group = std::make_shared<Call>(), ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  const std::shared_ptr<Call> call = std::exchange(group, nullptr);
  if (call->transfers.empty()) return ncclSuccess;
  ++counters().nccl_calls;
  call->comm->due = call;
  call->comm->in_progress = true;
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return type == ncclChar ? add(from, count, peer, false, comm, stream) : ncclInvalidArgument;
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return type == ncclChar ? add(to, count, peer, true, comm, stream) : ncclInvalidArgument;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclFloat || op != ncclSum || comm->in_progress) return ncclInvalidUsage;
  ncclGroupStart();
  group->reduces = true;
  for (int peer = 0; peer < comm->size; ++peer) {
    add(from, count * sizeof(float), peer, false, comm, stream);
    add(to, count * sizeof(float), peer, true, comm, stream);
  }
  return ncclGroupEnd();
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return comm->in_progress = true, ncclInProgress; }

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  while (!run_until([=] { return comm->finished == comm->issued; })) std::this_thread::yield();
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  {
    const auto held = lock();
    comm->aborted = true;
  }
  return ncclCommDestroy(comm);
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "the link is down" : "invalid usage";
}
// NOLINTEND(readability-i*-naming, readability-inconsistent-declaration-parameter-name)
