// The devices themselves. Each is so small that kernels must stride.

#include <cuda.h>

#include <cstdio>
#include <cstring>

#include "tests/emulator/emulator.h"

namespace tbe::emulator {
namespace {

thread_local int current = 0;
thread_local bool chosen = false;

}  // namespace

int current_device() { return current; }

Counters& counters() {
  static Counters all;
  return all;
}

void fail(const std::string& message) {
  std::fprintf(stderr, "emulated GPU: %s\n", message.c_str());
  std::abort();
}

}  // namespace tbe::emulator

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDeviceCount(int* count) {
  const char* wanted = std::getenv("TBE_EMULATED_GPUS");
  *count = wanted == nullptr ? 1 : std::stoi(wanted);
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  std::snprintf(properties->name, sizeof(properties->name), "emulated GPU %d", device);
  properties->uuid.bytes[0] = static_cast<char>(device);
  properties->major = 8;
  properties->multiProcessorCount = 3;
  properties->maxThreadsPerMultiProcessor = 128;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  return std::snprintf(id, size, "0000:%02X:00.0", 0xA0 + device), cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) { return *device = tbe::emulator::current, cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
  const auto held = tbe::emulator::lock();
  tbe::emulator::counters().opened_devices |= 1 << device;
  tbe::emulator::current = device;
  tbe::emulator::chosen = true;
  return cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = tbe::emulator::chosen ? reinterpret_cast<CUcontext>(&tbe::emulator::current) : nullptr;
  return CUDA_SUCCESS;
}

// Only the nearest NUMA node is asked for. There is none.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute /*attribute*/, CUdevice /*device*/) {
  return *value = -1, CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "invalid argument",
         CUDA_SUCCESS;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return *free = *total = size_t{4} << 30, cudaSuccess;
}
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return cudaSuccess;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
