// Zeroed host memory, on huge pages where it is large enough for them.
#pragma once

#include <cstddef>

#include "kernels/device.h"

namespace tbe::cpu {

void* allocate_pages(size_t bytes);
void release_pages(void* pointer, size_t bytes) noexcept;

/// It grows by moving its pages to a longer range of addresses. Pages take memory once touched.
std::unique_ptr<Region> make_page_region();

}  // namespace tbe::cpu
