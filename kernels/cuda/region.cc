// Memory that grows on a GPU: the driver maps piece after piece into a range of addresses.

#include <cuda.h>
#include <fmt/format.h>

#include "base/text.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/library.h"

namespace tbe::cuda {
namespace {

struct Driver {
  TBE_LOADED_FUNCTION(kDriver, cuDeviceGetAttribute);
  TBE_LOADED_FUNCTION(kDriver, cuGetErrorString);
  TBE_LOADED_FUNCTION(kDriver, cuMemAddressFree);
  TBE_LOADED_FUNCTION(kDriver, cuMemAddressReserve);
  TBE_LOADED_FUNCTION(kDriver, cuMemCreate);
  TBE_LOADED_FUNCTION(kDriver, cuMemGetAllocationGranularity);
  TBE_LOADED_FUNCTION(kDriver, cuMemMap);
  TBE_LOADED_FUNCTION(kDriver, cuMemRelease);
  TBE_LOADED_FUNCTION(kDriver, cuMemSetAccess);
  TBE_LOADED_FUNCTION(kDriver, cuMemUnmap);
};

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

void check_driver(CUresult status, const std::string& attempt) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = "an unknown error";
  driver().cuGetErrorString(status, &reason);
  throw SystemError(fmt::format("CUDA failed to {}: {}", attempt, reason));
}

// The host's memory nearest to a GPU. Headers name these two numbers from CUDA 12.2 on.
CUmemLocation host_memory_of(int gpu) {
  // NOLINTBEGIN(*EnumCastOutOfRange)
  const auto host_numa_id = static_cast<CUdevice_attribute>(134);
  CUmemLocation location{static_cast<CUmemLocationType>(3), 0};
  // NOLINTEND(*EnumCastOutOfRange)
  check_driver(driver().cuDeviceGetAttribute(&location.id, host_numa_id, gpu),
               "find host memory for a key table, which needs a driver for CUDA 12.2");
  location.id = std::max(location.id, 0);
  return location;
}

class MappedRegion final : public Region {
 public:
  MappedRegion(CudaDevice& device, Memory memory) : device_(device) {
    const CurrentDevice current(device.gpu());
    access_.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.gpu()};
    access_.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location =
        memory == Memory::kOffload ? host_memory_of(device.gpu()) : access_.location;
    check_driver(driver().cuMemGetAllocationGranularity(&unit_, &properties_,
                                                        CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                 "offer memory that can grow, which key tables need");
  }
  MappedRegion(const MappedRegion&) = delete;
  ~MappedRegion() override {
    const CurrentDevice current(device_.gpu());
    leave_range();
    for (const Piece& piece : pieces_) driver().cuMemRelease(piece.handle);
  }

  char* grow(size_t bytes) override {
    if (bytes <= mapped_) return data();
    const CurrentDevice current(device_.gpu());
    const size_t end = (with_headroom(bytes) + unit_ - 1) / unit_ * unit_;
    if (end > reserved_) move_to_range_of(kSpareAddresses * end);
    const Piece piece = pieces_.emplace_back(create(end - mapped_));
    map(piece);
    mapped_ = end;
    device_.zero(data() + piece.offset, piece.bytes);
    return data();
  }

 private:
  /// Addresses cost nothing, and a move waits for the device.
  static constexpr size_t kSpareAddresses = 16;

  struct Piece {
    CUmemGenericAllocationHandle handle;
    size_t offset;
    size_t bytes;
  };

  char* data() const { return reinterpret_cast<char*>(start_); }  // NOLINT(*-int-to-ptr)

  Piece create(size_t bytes) const {
    Piece piece{0, mapped_, bytes};
    CUresult status = driver().cuMemCreate(&piece.handle, bytes, &properties_, 0);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) {
      release_cached_memory();
      status = driver().cuMemCreate(&piece.handle, bytes, &properties_, 0);
    }
    check_driver(status, "add " + format_bytes(static_cast<double>(bytes)) + " to a key table");
    return piece;
  }

  void map(const Piece& piece) const {
    check_driver(driver().cuMemMap(start_ + piece.offset, piece.bytes, 0, piece.handle, 0),
                 "map memory");
    check_driver(driver().cuMemSetAccess(start_ + piece.offset, piece.bytes, &access_, 1),
                 "open mapped memory");
  }

  void move_to_range_of(size_t bytes) {
    CUdeviceptr start = 0;
    check_driver(driver().cuMemAddressReserve(&start, bytes, 0, 0, 0), "reserve addresses");
    leave_range();
    start_ = start;
    reserved_ = bytes;
    for (const Piece& piece : pieces_) map(piece);
  }

  void leave_range() noexcept {
    if (start_ == 0) return;
    device_.quiesce();
    for (const Piece& piece : pieces_) driver().cuMemUnmap(start_ + piece.offset, piece.bytes);
    driver().cuMemAddressFree(start_, reserved_);
  }

  CudaDevice& device_;
  CUmemAllocationProp properties_{};
  CUmemAccessDesc access_{};
  size_t unit_ = 0;
  std::vector<Piece> pieces_;
  CUdeviceptr start_ = 0;
  size_t reserved_ = 0;
  size_t mapped_ = 0;
};

}  // namespace

std::unique_ptr<Region> CudaDevice::make_region(Memory memory) {
  return std::make_unique<MappedRegion>(*this, memory);
}

}  // namespace tbe::cuda
