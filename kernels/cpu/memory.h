// Zeroed host memory, on huge pages where it is large enough for them.
#pragma once

#include <cstddef>

namespace tbe::cpu {

void* allocate_pages(size_t bytes);
void release_pages(void* pointer, size_t bytes) noexcept;

}  // namespace tbe::cpu
