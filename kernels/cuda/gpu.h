// Finding a GPU and making a Device of it. This header needs no CUDA, and neither does a build.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "kernels/device.h"

namespace tbe::cuda {

struct Gpu {
  /// Why there is none to use. If this is empty, the rest is set.
  std::string problem{};
  /// How many CUDA_VISIBLE_DEVICES leaves, and which of them this is.
  int visible = 0;
  int ordinal = 0;
  std::string name{};
  /// Every process that sees this GPU gets the same text.
  std::string uuid{};
  double free_memory = 0;
};

/// The ranks of a host take its visible GPUs in turn.
Gpu find_gpu(int local_rank);
/// Of the GPU that `find_gpu` would take, as Linux writes it, or "". This opens no GPU.
std::string pci_address(int local_rank);

/// Called when a GPU has no room for a buffer, before a second try. A program whose other allocator
/// keeps free memory, as PyTorch's does, sets this to give that back.
inline void (*release_cached_memory)() = [] {};

/// The largest batch that replays a CUDA graph. With no ids there is no graph.
struct GraphCapacity {
  int64_t samples = 0;
  int64_t ids = 0;
};

std::shared_ptr<Device> make_device(const Gpu& gpu, GraphCapacity capacity);

}  // namespace tbe::cuda
