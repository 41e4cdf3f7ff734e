#include "kernels/cpu/memory.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <new>

#include "base/text.h"
#include "tbe/error.h"

namespace tbe::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr std::align_val_t kCacheLine{64};

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Maps a huge page more than is needed and trims both ends, since only aligned ranges get them.
void* map_aligned(size_t bytes) {
  const size_t length = round_up(bytes, sysconf(_SC_PAGESIZE));
  void* mapped =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = round_up(address, kHugePage) - address;
  char* start = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + length, kHugePage - lead);
  // Random rows on small pages miss the TLB every time. Without huge pages it is only slower.
  madvise(start, length, MADV_HUGEPAGE);
  return start;
}

void* allocate_small(size_t bytes) {
  void* pointer = operator new(bytes, kCacheLine, std::nothrow);
  return pointer == nullptr ? nullptr : std::memset(pointer, 0, bytes);
}

[[noreturn]] void refuse_allocation(size_t bytes) {
  throw SystemError(
      fmt::format("out of memory: cannot allocate {}", format_bytes(static_cast<double>(bytes))));
}

class PageRegion final : public Region {
 public:
  PageRegion() = default;
  PageRegion(const PageRegion&) = delete;
  ~PageRegion() override {
    if (data_ != nullptr) munmap(data_, length_);
  }

  char* grow(size_t bytes) override {
    if (bytes <= length_) return data_;
    const size_t length =
        round_up(bytes + bytes / 4, bytes < kHugePage ? sysconf(_SC_PAGESIZE) : kHugePage);
    void* place = map_aligned(length);
    if (place == nullptr) refuse_allocation(length);
    if (data_ != nullptr &&
        mremap(data_, length_, length, MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED) {
      munmap(place, length);
      refuse_allocation(length);
    }
    length_ = length;
    return data_ = static_cast<char*>(place);
  }

 private:
  char* data_ = nullptr;
  size_t length_ = 0;
};

}  // namespace

std::unique_ptr<Region> make_page_region() { return std::make_unique<PageRegion>(); }

void* allocate_pages(size_t bytes) {
  void* pointer = bytes < kHugePage ? allocate_small(bytes) : map_aligned(bytes);
  if (pointer == nullptr) refuse_allocation(bytes);
  return pointer;
}

void release_pages(void* pointer, size_t bytes) noexcept {
  if (bytes < kHugePage) {
    operator delete(pointer, kCacheLine);
  } else {
    munmap(pointer, bytes);
  }
}

}  // namespace tbe::cpu
