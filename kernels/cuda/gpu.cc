#include "kernels/cuda/gpu.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <span>

#include "kernels/cuda/kernels.h"
#include "tbe/error.h"

namespace tbe::cuda {
namespace {

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string explain_absence(cudaError_t status) {
  if (status == cudaSuccess || status == cudaErrorNoDevice) return "no GPU is visible";
  if (status != cudaErrorInsufficientDriver)
    return fmt::format("CUDA does not start: {}", cudaGetErrorString(status));
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "there is no NVIDIA driver";
  return fmt::format("the NVIDIA driver is for CUDA {}, and this build needs {}",
                     version_text(driver), version_text(CUDART_VERSION));
}

Gpu open_gpu(int ordinal, int visible) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU");
  const CurrentDevice current(ordinal);
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "open the GPU");
  if (const cudaError_t status = load_a_kernel(); status != cudaSuccess) {
    return {.problem = fmt::format("this build's kernels do not load on the {0} ({1}); configure "
                                   "it with -DCMAKE_CUDA_ARCHITECTURES={2}{3}",
                                   properties.name, cudaGetErrorString(status), properties.major,
                                   properties.minor)};
  }
  const std::span uuid(reinterpret_cast<const unsigned char*>(properties.uuid.bytes),
                       sizeof(properties.uuid));
  return {.visible = visible,
          .ordinal = ordinal,
          .name = properties.name,
          .uuid = fmt::format("{:02x}", fmt::join(uuid, "")),
          .free_memory = static_cast<double>(free)};
}

}  // namespace

Gpu find_gpu(int local_rank) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) return {.problem = explain_absence(status)};
  try {
    return open_gpu(local_rank % count, count);
  } catch (const SystemError& error) {
    return {.problem = error.what()};
  }
}

std::string pci_address(int local_rank) {
  int count = 0;
  std::array<char, 32> id{};
  if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0 ||
      cudaDeviceGetPCIBusId(id.data(), id.size(), local_rank % count) != cudaSuccess)
    return "";
  std::string address = id.data();
  std::ranges::transform(address, address.begin(), [](char c) { return std::tolower(c); });
  return address;
}

std::shared_ptr<Device> make_device(const Gpu& gpu, GraphCapacity capacity) {
  return std::make_shared<CudaDevice>(gpu.ordinal, capacity);
}

}  // namespace tbe::cuda
