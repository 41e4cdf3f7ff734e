#include "runtime/comm/ring.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <system_error>

namespace tbe {
namespace {

// The reader can copy one piece out while the writer copies the next one in.
constexpr size_t kRingPieceBytes = 32 << 10;

[[noreturn]] void refuse_shared_memory() {
  throw std::system_error(errno, std::generic_category(), "shared memory");
}

}  // namespace

// The bytes that have passed so far. Each side writes to cache lines of its own.
struct Ring::Counters {
  alignas(128) std::atomic<uint64_t> written;
  alignas(128) std::atomic<uint64_t> read;
};

Descriptor Ring::make_memory(size_t capacity) {
  Descriptor memory(memfd_create("tbe-ring", MFD_CLOEXEC));
  if (!memory || ftruncate(memory.number(), static_cast<off_t>(sizeof(Counters) + capacity)) != 0)
    refuse_shared_memory();
  return memory;
}

Ring::Ring(const Descriptor& memory) {
  const size_t size = lseek(memory.number(), 0, SEEK_END);
  void* mapped =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory.number(), 0);
  if (mapped == MAP_FAILED) refuse_shared_memory();
  counters_ = static_cast<Counters*>(mapped);
  bytes_ = std::span(static_cast<char*>(mapped), size).subspan(sizeof(Counters));
}

Ring::~Ring() { munmap(counters_, sizeof(Counters) + bytes_.size()); }

size_t Ring::write(std::span<const char> bytes) {
  const uint64_t written = counters_->written.load(std::memory_order_relaxed);
  const size_t room = bytes_.size() - (written - counters_->read.load(std::memory_order_acquire));
  const size_t at = written % bytes_.size();
  const size_t count = std::min({bytes.size(), room, bytes_.size() - at, kRingPieceBytes});
  if (count == 0) return 0;
  std::copy_n(bytes.data(), count, &bytes_[at]);
  counters_->written.store(written + count, std::memory_order_release);
  return count;
}

size_t Ring::read(std::span<char> bytes) {
  const uint64_t read = counters_->read.load(std::memory_order_relaxed);
  const size_t waiting = counters_->written.load(std::memory_order_acquire) - read;
  const size_t at = read % bytes_.size();
  const size_t count = std::min({bytes.size(), waiting, bytes_.size() - at, kRingPieceBytes});
  if (count == 0) return 0;
  std::copy_n(&bytes_[at], count, bytes.data());
  counters_->read.store(read + count, std::memory_order_release);
  return count;
}

}  // namespace tbe
