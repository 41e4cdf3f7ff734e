// Device memory is an arena that the host cannot touch. Each allocation lies between guards, which
// are checked when it is freed and which AddressSanitizer watches all the time.

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>

#include "tests/emulator/emulator.h"

namespace tbe::emulator {
namespace {

constexpr size_t kArenaBytes = size_t{64} << 30;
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
    const bool inside = found != allocations.end() && static_cast<const char*>(pointer) + bytes <=
                                                          found->first + found->second.bytes;
    return inside ? &found->second : nullptr;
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
  enqueue(stream, std::move(work));
  return cudaSuccess;
}

}  // namespace tbe::emulator

using namespace tbe::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  block_on_device();
  const auto held = lock();
  if (memory_is_full() || bytes > kArenaBytes / 8 ||
      memory().used + with_guards(bytes) > kArenaBytes)
    return cudaErrorMemoryAllocation;
  char* start = memory().arena + memory().used;
  memory().used += with_guards(bytes);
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
  if (std::ranges::none_of(memory().allocations,
                           [](const auto& each) { return memory().in_arena(each.first); }))
    memory().used = 0;
  return cudaSuccess;
}

// Mapped memory is the host's to touch and the kernels' too.
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  block_on_device();
  const auto held = lock();
  if (bytes > kArenaBytes / 8) return cudaErrorMemoryAllocation;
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
