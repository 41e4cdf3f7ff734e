// Device memory is an arena that the host cannot touch. Each allocation lies between guards, which
// are checked when it is freed and which AddressSanitizer watches all the time.

#include <cuda.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <vector>

#include "tests/emulator/emulator.h"

namespace tbe::emulator {
namespace {

constexpr size_t kArenaBytes = size_t{1} << 40;
constexpr size_t kLargestAllocation = size_t{8} << 30;
constexpr size_t kGuard = 256;
constexpr char kNan = '\xff';

struct Allocation {
  size_t bytes;
  cudaMemoryType type;
  int device;
  bool mapped = false;
};

struct Memory {
  char* arena = static_cast<char*>(
      mmap(nullptr, kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  /// With a protection key, a thread opens the arena in no time. It is -1 if the processor has
  /// none.
  int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  /// Addresses are not used again until all are free.
  size_t used = 0;
  int accesses = 0;
  std::map<const char*, Allocation, std::greater<>> allocations;
  struct sigaction earlier_handler{};

  bool in_arena(const void* pointer) const {
    return pointer >= arena && pointer < arena + kArenaBytes;
  }

  void set_open(bool open) const {
    if (key >= 0) {
      pkey_set(key, open ? 0 : PKEY_DISABLE_ACCESS);
    } else {
      mprotect(arena, used, open ? PROT_READ | PROT_WRITE : PROT_NONE);
    }
  }

  const Allocation* find(const void* pointer, size_t bytes) const {
    const auto found = allocations.lower_bound(static_cast<const char*>(pointer));
    if (found == allocations.end()) return nullptr;
    // It may be any word of a kernel's arguments.
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(found->first);
    return offset + bytes <= found->second.bytes ? &found->second : nullptr;
  }
};

void on_fault(int signal, siginfo_t* info, void* context);

Memory& memory() {
  static Memory* const instance = [] {
    auto* made = new Memory();
    if (made->key >= 0) pkey_mprotect(made->arena, kArenaBytes, PROT_READ | PROT_WRITE, made->key);
    struct sigaction action{};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &made->earlier_handler);
    return made;
  }();
  return *instance;
}

void on_fault(int signal, siginfo_t* info, void* /*context*/) {
  if (memory().in_arena(info->si_addr) && memory().accesses == 0)
    fail("the host touched device memory");
  sigaction(signal, &memory().earlier_handler, nullptr);
}

size_t with_guards(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  return (bytes + 2 * kGuard + page - 1) / page * page;
}

// The addresses come from the arena. Returns null if it has no more.
char* take_addresses(size_t bytes) {
  if (memory().used + with_guards(bytes) > kArenaBytes) return nullptr;
  return memory().arena + std::exchange(memory().used, memory().used + with_guards(bytes));
}

void reuse_addresses_if_all_are_free() {
  if (std::ranges::none_of(memory().allocations,
                           [](const auto& each) { return memory().in_arena(each.first); }))
    memory().used = 0;
}

// What `cuMemCreate` makes. It keeps its bytes here while it is not mapped.
struct Piece {
  std::vector<char> bytes;
};

std::map<const char*, Piece*>& mapped_pieces() {
  static auto* const all = new std::map<const char*, Piece*>();
  return *all;
}

char* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<char*>(address);  // NOLINT(*-int-to-ptr)
}

Piece* piece_of(CUmemGenericAllocationHandle handle) {
  return reinterpret_cast<Piece*>(handle);  // NOLINT(*-int-to-ptr)
}

}  // namespace

DeviceAccess::DeviceAccess() {
  if (memory().accesses++ == 0) memory().set_open(true);
}

DeviceAccess::~DeviceAccess() {
  if (--memory().accesses == 0) memory().set_open(false);
}

bool& memory_is_full() {
  static bool full = false;
  return full;
}

void require_device_memory(const void* pointer, size_t bytes) {
  const auto held = lock();
  if (!memory().in_arena(pointer) || memory().find(pointer, bytes) == nullptr)
    fail("a library was given a range that is not inside a device allocation");
}

void refuse_host_pointers(std::span<const std::byte> argument) {
  const auto held = lock();
  for (; argument.size() >= sizeof(char*); argument = argument.subspan(sizeof(char*))) {
    char* word = nullptr;
    std::memcpy(static_cast<void*>(&word), argument.data(), sizeof(word));
    // Heaps and stacks lie this high, where no count does. Only a mapped page can be synced.
    const auto address = reinterpret_cast<uintptr_t>(word);
    const Allocation* found = memory().find(word, 1);
    if (found != nullptr && found->mapped) continue;
    if (address >> 46 == 1 && !memory().in_arena(word) &&
        msync(word - address % sysconf(_SC_PAGESIZE), 1, MS_ASYNC) == 0) {
      fail("a kernel was given a host pointer");
    }
  }
}

cudaError_t enqueue_with_scratch(void* scratch, size_t& bytes, int64_t items, cudaStream_t stream,
                                 std::function<void()> work) {
  const size_t needed = 512 + items / 8;
  if (scratch == nullptr) return bytes = needed, cudaSuccess;
  if (bytes < needed) return cudaErrorInvalidValue;
  cudaMemsetAsync(scratch, kNan, needed, stream);
  enqueue_launch(stream, std::move(work));
  return cudaSuccess;
}

}  // namespace tbe::emulator

using namespace tbe::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  block_on_device();
  const auto held = lock();
  char* start = memory_is_full() || bytes > kLargestAllocation ? nullptr : take_addresses(bytes);
  if (start == nullptr) return cudaErrorMemoryAllocation;
  // Without protection keys, each kernel changes the protection of every page.
  if (bytes >= 4 << 20) madvise(start, with_guards(bytes), MADV_HUGEPAGE);
  const DeviceAccess access;
  ASAN_UNPOISON_MEMORY_REGION(start, with_guards(bytes));
  std::memset(start, kNan, with_guards(bytes));
  ASAN_POISON_MEMORY_REGION(start, with_guards(bytes));
  ASAN_UNPOISON_MEMORY_REGION(start + kGuard, bytes);
  memory().allocations[start + kGuard] = {bytes, cudaMemoryTypeDevice, current_device()};
  return *pointer = start + kGuard, cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  block_on_device();
  const auto held = lock();
  const size_t bytes = memory().allocations.extract(static_cast<char*>(pointer)).mapped().bytes;
  char* start = static_cast<char*>(pointer) - kGuard;
  {
    const DeviceAccess access;
    ASAN_UNPOISON_MEMORY_REGION(start, with_guards(bytes));
    if (std::count(start, start + kGuard, kNan) +
            std::count(start + kGuard + bytes, start + 2 * kGuard + bytes, kNan) !=
        2 * kGuard) {
      fail("a kernel wrote out of bounds");
    }
    ASAN_POISON_MEMORY_REGION(start, with_guards(bytes));
  }
  madvise(start, with_guards(bytes), MADV_DONTNEED);
  reuse_addresses_if_all_are_free();
  return cudaSuccess;
}

// A range of addresses counts as one allocation, which is as long as the pieces that are open. A
// piece in the host's memory is like any other, since only kernels use those.

CUresult cuMemGetAllocationGranularity(size_t* unit, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return *unit = sysconf(_SC_PAGESIZE), CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/,
                             CUdeviceptr /*wanted*/, unsigned long long /*flags*/) {
  const auto held = lock();
  char* start = take_addresses(bytes);
  if (start == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  ASAN_POISON_MEMORY_REGION(start, with_guards(bytes));
  memory().allocations[start] = {0, cudaMemoryTypeDevice, current_device()};
  return *address = reinterpret_cast<CUdeviceptr>(start), CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t /*bytes*/) {
  const auto held = lock();
  if (memory().allocations.extract(pointer_to(address)).mapped().bytes != 0)
    fail("a range of addresses was freed while it was mapped");
  reuse_addresses_if_all_are_free();
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* /*properties*/, unsigned long long /*flags*/) {
  if (bytes % sysconf(_SC_PAGESIZE) != 0) return CUDA_ERROR_INVALID_VALUE;
  if (memory_is_full() || bytes > kLargestAllocation) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new Piece{std::vector(bytes, kNan)});
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  delete piece_of(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  const auto held = lock();
  if (offset != 0 || bytes != piece_of(handle)->bytes.size() ||
      !mapped_pieces().emplace(pointer_to(address), piece_of(handle)).second)
    return CUDA_ERROR_INVALID_VALUE;
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* /*access*/,
                        size_t /*count*/) {
  const auto held = lock();
  const DeviceAccess access;
  ASAN_UNPOISON_MEMORY_REGION(pointer_to(address), bytes);
  std::ranges::copy(std::exchange(mapped_pieces().at(pointer_to(address))->bytes, {}),
                    pointer_to(address));
  memory().allocations.lower_bound(pointer_to(address))->second.bytes += bytes;
  return CUDA_SUCCESS;
}

// It waits for nothing, so work that is still queued finds the bytes gone.
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  const auto held = lock();
  const DeviceAccess access;
  char* start = pointer_to(address);
  mapped_pieces().extract(start).mapped()->bytes.assign(start, start + bytes);
  madvise(start, bytes, MADV_DONTNEED);
  ASAN_POISON_MEMORY_REGION(start, bytes);
  memory().allocations.lower_bound(start)->second.bytes -= bytes;
  return CUDA_SUCCESS;
}

// Mapped memory is the host's to touch and the kernels' too.
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  block_on_device();
  const auto held = lock();
  if (bytes > kLargestAllocation) return cudaErrorMemoryAllocation;
  *pointer = std::memset(operator new(bytes), kNan, bytes);
  memory().allocations[static_cast<char*>(*pointer)] = {bytes, cudaMemoryTypeHost, current_device(),
                                                        (flags & cudaHostAllocMapped) != 0};
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) {
  block_on_device();
  const auto held = lock();
  memory().allocations.erase(static_cast<char*>(pointer));
  operator delete(pointer);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const auto held = lock();
  const Allocation* found = memory().find(pointer, 1);
  attributes->type = found == nullptr ? cudaMemoryTypeUnregistered : found->type;
  attributes->device = found == nullptr ? cudaInvalidDeviceId : found->device;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const auto held = lock();
  if (memory().find(to, bytes) == nullptr || memory().find(from, bytes) == nullptr) {
    fail("a copy is out of bounds, or would block on memory that is not pinned");
  }
  counters().reads += memory().in_arena(to) ? 0 : 1;
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  require_device_memory(pointer, bytes);
  enqueue(stream, [=] { std::memset(pointer, value, bytes); });
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
