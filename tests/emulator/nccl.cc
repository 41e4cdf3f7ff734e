// NCCL between processes of this machine. The work of a call on a non-blocking communicator reaches
// its stream only once the caller has polled for that.

#include <nccl.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/emulator/emulator.h"
#include "tests/emulator/links.h"

using namespace tbe::emulator;

namespace {

struct Transfer {
  char* memory;
  size_t bytes;
  int peer;
  bool incoming;
  /// Its size and then its bytes, of which so many have travelled.
  std::vector<char> message = std::vector<char>(sizeof(size_t) + bytes);
  size_t moved = 0;

  char* payload() { return message.data() + sizeof(size_t); }
};

struct Call {
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
  /// What arrives is added up, in the order of the transfers.
  bool reduces = false;
  bool started = false;
};

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int version() {
  const std::string wanted = setting("TBE_EMULATED_NCCL");
  return wanted.empty() ? NCCL_VERSION_CODE : std::stoi(wanted);
}

bool is_before_2_26() { return version() < NCCL_VERSION(2, 26, 0); }

std::atomic<int> breakages = 0;
thread_local std::shared_ptr<Call> group;
// Before 2.26, a non-blocking call leaves this set until its communicator is next used.
thread_local ncclComm_t unjoined = nullptr;

// The kernels of all communicators that have not finished, by device and in the order of their
// calls.
std::set<std::pair<int, int64_t>> kernels;
int64_t launches = 0;

}  // namespace

// NOLINTBEGIN(readability-i*-naming, readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  int rank;
  int size;
  Links links;
  bool blocking;
  int gpu = current_device();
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
  for (Transfer& each : call.transfers) {
    if (!each.incoming) {
      std::memcpy(each.message.data(), &each.bytes, sizeof(size_t));
      std::memcpy(each.payload(), each.memory, each.bytes);
    }
    if (each.peer != call.comm->rank) continue;
    if (each.incoming) each.message = (&each - 1)->message;  // the send comes just before
    each.moved = each.message.size();
  }
}

bool move_on(Transfer& transfer, Links& links) {
  const std::span rest = std::span(transfer.message).subspan(transfer.moved);
  if (!rest.empty()) {
    transfer.moved +=
        transfer.incoming ? links.receive(transfer.peer, rest) : links.send(transfer.peer, rest);
  }
  if (transfer.moved >= sizeof(size_t) &&
      std::memcmp(transfer.message.data(), &transfer.bytes, sizeof(size_t)) != 0)
    fail("a send and its receive differ in size");
  return transfer.moved == transfer.message.size();
}

bool attempt(Call& call) {
  if (!call.started) start(call);
  // The transfers on one link keep their order.
  std::set<std::pair<int, bool>> busy;
  for (Transfer& each : call.transfers) {
    const std::pair link(each.peer, each.incoming);
    if (!busy.contains(link) && !move_on(each, call.comm->links)) busy.insert(link);
  }
  if (!busy.empty()) return false;
  for (Transfer& each : call.transfers) {
    if (!each.incoming) continue;
    if (!call.reduces || each.peer == 0) {
      std::memcpy(each.memory, each.payload(), each.bytes);
      continue;
    }
    for (size_t i = 0; i < each.bytes / sizeof(float); ++i)
      reinterpret_cast<float*>(each.memory)[i] += reinterpret_cast<const float*>(each.payload())[i];
  }
  return true;
}

// Like NCCL, it reads the variable only once.
bool orders_launches() {
  static const bool implicit = !is_before_2_26() && setting("NCCL_LAUNCH_ORDER_IMPLICIT") == "1";
  return implicit;
}

void issue(const std::shared_ptr<Call>& call) {
  const auto held = lock();
  ncclComm& comm = *call->comm;
  const std::pair kernel(comm.gpu, launches++);
  kernels.insert(kernel);
  enqueue_until(call->stream,
                [call, &comm, kernel, orders = orders_launches(), turn = comm.issued++] {
                  if (!comm.aborted) {
                    if (turn != comm.finished)
                      fail("NCCL calls of one communicator are not ordered on the device");
                    const bool is_next = *kernels.lower_bound({comm.gpu, 0}) == kernel;
                    if (!is_next && !orders)
                      fail("NCCL calls of two communicators are not ordered on the device");
                    if (!is_next || !attempt(*call)) return false;
                  }
                  kernels.erase(kernel);
                  return ++comm.finished, true;
                });
}

// What NCCL does first in most calls on a communicator.
ncclResult_t ensure_ready(ncclComm_t comm) {
  if (comm->in_progress) return ncclInvalidUsage;
  if (unjoined == comm) unjoined = nullptr;
  return comm->blocking && unjoined != nullptr ? ncclInvalidArgument : ncclSuccess;
}

ncclResult_t go_on_later(ncclComm_t comm) {
  comm->in_progress = true;
  if (is_before_2_26()) unjoined = comm;
  return ncclInProgress;
}

ncclResult_t add(const void* memory, size_t bytes, int peer, bool incoming, ncclComm_t comm,
                 cudaStream_t stream) {
  if (!group) fail("a send or receive outside a group would wait for its peer alone");
  if (const ncclResult_t state = ensure_ready(comm); state != ncclSuccess) return state;
  require_device_memory(memory, bytes);
  if (!group->reduces && bytes >= 16 && reinterpret_cast<uintptr_t>(memory) % 16 != 0)
    ++counters().unaligned_transfers;
  group->comm = comm;
  group->stream = stream;
  group->transfers.push_back(
      {static_cast<char*>(const_cast<void*>(memory)), bytes, peer, incoming});
  return ncclSuccess;
}

ncclComm_t make_comm(int size, const ncclUniqueId& id, int rank, bool blocking) {
  const std::string gpu = std::to_string(current_device()) + " " + setting("NCCL_HOSTID");
  return new ncclComm{rank, size, {id.internal, rank, size, gpu}, blocking};
}

}  // namespace

void tbe::emulator::break_nccl() { ++breakages; }

ncclResult_t ncclGetVersion(int* code) { return *code = version(), ncclSuccess; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<int> made = 0;
  *id = {};
  (std::to_string(getpid()) + "-" + std::to_string(++made)).copy(id->internal, sizeof(*id) - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) fail("a blocking communicator has no deadline");
  return go_on_later(*comm = make_comm(size, id, rank, false));
}

// For tests that stand in for DDP.
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  if (unjoined != nullptr) return ncclInvalidArgument;
  *comm = make_comm(size, id, rank, true);
  ncclResult_t state = ncclInProgress;
  for (; state == ncclInProgress; std::this_thread::yield()) ncclCommGetAsyncError(*comm, &state);
  return state;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const auto held = lock();
  if (comm->in_progress && comm->links.connect() && coin()) {
    if (comm->due) issue(std::exchange(comm->due, nullptr));
    comm->in_progress = false;
  }
  const bool is_broken = comm->links.is_broken() || comm->breakages_at_start != breakages;
  *state = comm->links.is_gpu_shared() ? ncclInvalidUsage
           : is_broken                 ? ncclRemoteError
           : comm->in_progress         ? ncclInProgress
                                       : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return *count = comm->size, ensure_ready(comm);
}

ncclResult_t ncclGroupStart() { return group = std::make_shared<Call>(), ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  const std::shared_ptr<Call> call = std::exchange(group, nullptr);
  if (call->transfers.empty()) return ncclSuccess;
  ++counters().nccl_calls;
  if (call->comm->blocking) return issue(call), ncclSuccess;
  call->comm->due = call;
  return go_on_later(call->comm);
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
  if (type != ncclFloat || op != ncclSum) return ncclInvalidUsage;
  if (const ncclResult_t state = ensure_ready(comm); state != ncclSuccess) return state;
  ncclGroupStart();
  group->reduces = true;
  for (int peer = 0; peer < comm->size; ++peer) {
    add(from, count * sizeof(float), peer, false, comm, stream);
    add(to, count * sizeof(float), peer, true, comm, stream);
  }
  return ncclGroupEnd();
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return go_on_later(comm); }

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  while (!run_until([=] { return comm->finished == comm->issued; })) std::this_thread::yield();
  if (unjoined == comm) unjoined = nullptr;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  {
    const auto held = lock();
    comm->aborted = true;
  }
  block_on_device();  // as freeing its memory does
  return ncclCommDestroy(comm);
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "the link is down" : "invalid usage";
}
// NOLINTEND(readability-i*-naming, readability-inconsistent-declaration-parameter-name)
