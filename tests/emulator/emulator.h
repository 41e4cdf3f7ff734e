// A GPU on the CPU, for tests. It stands in for the CUDA runtime, NCCL, CUB and cuBLAS at link
// time, and is as unkind as their documentation allows: queued work runs as late as it can, streams
// and threads take turns in a seeded random order, and fresh memory holds NaN.
//
// TBE_EMULATOR_SEED sets the seed, and TBE_EMULATED_GPUS the number of devices. Both default to 1.
// TBE_EMULATED_NCCL is a version code such as 22105, and by default that of the header.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <string>

namespace tbe::emulator {

// For tests.

void reseed(uint64_t seed);

struct Counters {
  int64_t captures = 0;
  /// Calls that block the host until the device is idle, and copies to the host.
  int64_t blocking_calls = 0;
  int64_t reads = 0;
  /// Of a kernel, of a graph, or by a call of cuBLAS or CUB. None counts while it is captured.
  int64_t launches = 0;
  int64_t nccl_calls = 0;
  /// Sends and receives of 16 bytes or more that NCCL would copy byte by byte.
  int64_t unaligned_transfers = 0;
  /// A bit for each device that holds a context of this process.
  int opened_devices = 0;
};
Counters& counters();
/// On all streams, and not yet run.
size_t queued_work();

/// While it is set, `cudaMalloc` finds no room.
bool& memory_is_full();

/// From now on, this process's present NCCL communicators report a broken link.
void break_nccl();

// For the stand-ins.

/// Ends the process: what a GPU would punish with a hang or a wrong result must fail a test.
[[noreturn]] void fail(const std::string& message);

/// Guards all state. Queued work runs under it.
std::unique_lock<std::recursive_mutex> lock();
bool coin();
int current_device();

/// `attempt` is called when the stream gets there, and again until it returns true.
void enqueue_until(cudaStream_t stream, std::function<bool()> attempt);
void enqueue(cudaStream_t stream, std::function<void()> work);
void enqueue_launch(cudaStream_t stream, std::function<void()> work);
/// Runs queued work until `done`. False if all that is left has to wait.
bool run_until(const std::function<bool()>& done);
/// What a call does first that blocks on all work.
void block_on_device();

/// Device memory can be touched only while one of these lives.
struct DeviceAccess {
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  ~DeviceAccess();
};
void require_device_memory(const void* pointer, size_t bytes);
/// Fails for a word of a kernel's argument that points into the host's memory.
void refuse_host_pointers(std::span<const std::byte> argument);

void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel);
void wait_for_block();

struct WarpResult {
  uint32_t of_source;
  /// The lanes whose value is not zero.
  uint32_t votes;
};
WarpResult meet_in_warp(uint32_t mask, uint32_t value, int source);

/// CUB's protocol: without scratch, a call gives the size that it needs.
cudaError_t enqueue_with_scratch(void* scratch, size_t& bytes, int64_t items, cudaStream_t stream,
                                 std::function<void()> work);

}  // namespace tbe::emulator
