// Memory for large results. NumPy's own starts within a cache line, so that narrow vectors straddle
// two, and often on fresh pages, which take longer to fault in than the step to fill.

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

// The memory of the last few results that have died.
class Spares {
 public:
  std::unique_ptr<Pages> take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(kept_, [=](const std::unique_ptr<Pages>& pages) {
      return pages && bytes <= pages->bytes && pages->bytes <= 2 * bytes;
    });
    // With room for a batch that is a little larger.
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
  // Of one. Nothing else would ever free it.
  static constexpr size_t kMostBytes = size_t{256} << 20;

  std::mutex mutex_;
  std::array<std::unique_ptr<Pages>, 4> kept_;
};

// Never freed, since an array may outlive every destructor.
Spares& spares() {
  static auto* all = new Spares();
  return *all;
}

nb::ndarray<nb::numpy, uint8_t> empty_bytes(size_t bytes) {
  std::unique_ptr<Pages> pages = spares().take(bytes);
  void* data = pages->data;
  const nb::capsule owner(pages.release(), [](void* held) noexcept {
    spares().put_back(std::unique_ptr<Pages>(static_cast<Pages*>(held)));
  });
  return {data, {bytes}, owner};
}

}  // namespace

void add_results(nb::module_& module) { module.def("empty_bytes", &empty_bytes); }

}  // namespace tbe::python
