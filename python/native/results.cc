// Memory for large results. NumPy's own starts in the middle of a cache line, so narrow vectors
// straddle two. It also often lies on fresh pages, which take longer to fault in than to fill.

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>

#include "kernels/cpu/memory.h"
#include "python/native/module.h"

namespace tbe::python {
namespace {

struct Pages {
  size_t bytes;
  void* data = cpu::allocate_pages(bytes);

  explicit Pages(size_t size) : bytes(size) {}
  Pages(const Pages&) = delete;
  ~Pages() { cpu::release_pages(data, bytes); }
};

// Keeps the memory of the last few results that were freed.
class FreeList {
 public:
  std::unique_ptr<Pages> take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(kept_, [=](const std::unique_ptr<Pages>& pages) {
      return pages && bytes <= pages->bytes && pages->bytes <= 2 * bytes;
    });
    // New pages have room for a batch that is a little larger.
    return found == kept_.end() ? std::make_unique<Pages>(bytes + bytes / 8) : std::move(*found);
  }

  void put_back(std::unique_ptr<Pages> pages) {
    if (pages->bytes > kMostBytes) return;
    const std::scoped_lock lock(mutex_);
    const auto gap = std::find(kept_.begin(), kept_.end() - 1, nullptr);
    std::rotate(kept_.begin(), gap, gap + 1);
    kept_.front() = std::move(pages);
  }

 private:
  // A larger allocation is not kept, since nothing would ever free it.
  static constexpr size_t kMostBytes = size_t{256} << 20;

  std::mutex mutex_;
  std::array<std::unique_ptr<Pages>, 4> kept_;
};

// The list is never freed, since an array may outlive every destructor.
FreeList& free_list() {
  static auto* all = new FreeList();
  return *all;
}

nb::ndarray<nb::numpy, uint8_t> empty_bytes(size_t bytes) {
  std::unique_ptr<Pages> pages = free_list().take(bytes);
  void* data = pages->data;
  const nb::capsule owner(pages.release(), [](void* held) noexcept {
    free_list().put_back(std::unique_ptr<Pages>(static_cast<Pages*>(held)));
  });
  return {data, {bytes}, owner};
}

}  // namespace

void add_results(nb::module_& module) { module.def("empty_bytes", &empty_bytes); }

}  // namespace tbe::python
