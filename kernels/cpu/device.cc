#include "kernels/cpu/device.h"

#include <chrono>
#include <cstring>

#include "config/names.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/prefetch.h"
#include "tbe/error.h"

namespace tbe::cpu {
namespace {

class PassedEvent final : public Event {
 public:
  explicit PassedEvent(bool timed) : timed_(timed) {}

  void record(Stream /*stream*/) override {
    if (timed_) time_ = std::chrono::steady_clock::now();
  }
  void wait_on(Stream /*stream*/) override {}
  bool passed() override { return true; }
  double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const PassedEvent&>(earlier).time_)
        .count();
  }

 private:
  bool timed_;
  std::chrono::steady_clock::time_point time_;
};

// Its file stands in the device's list, where the caches find it.
class FileRegion final : public Region {
 public:
  FileRegion(std::list<OffloadFile>& files, const std::string& folder)
      : files_(files), file_(files.emplace(files.end(), folder, kFirstBytes)) {}
  FileRegion(const FileRegion&) = delete;
  ~FileRegion() override { files_.erase(file_); }

  char* grow(size_t bytes) override {
    if (bytes > file_->size()) file_->grow(with_headroom(bytes));
    return file_->data();
  }

 private:
  static constexpr size_t kFirstBytes = 1 << 16;
  std::list<OffloadFile>& files_;
  std::list<OffloadFile>::iterator file_;
};

}  // namespace

CpuDevice::CpuDevice(Simd simd, int threads, std::string offload_folder)
    : offload_folder_(std::move(offload_folder)),
      simd_(simd_kernels(simd)),
      pool_(threads),
      kernels_(make_kernels()),
      key_kernels_(make_key_kernels()) {}

std::string CpuDevice::simd() const { return name_of(simd_.simd); }

void CpuDevice::set_caller_stream(void* stream) {
  if (stream != nullptr)
    throw InputError("a CUDA stream needs the cuda backend, and this is the cpu");
}

void* CpuDevice::allocate(size_t bytes, Memory memory) {
  return memory == Memory::kOffload ? files_.emplace_back(offload_folder_, bytes).data()
                                    : allocate_pages(bytes);
}

void CpuDevice::release(void* pointer, size_t bytes, Memory memory) noexcept {
  if (memory == Memory::kOffload) {
    files_.remove_if([=](const OffloadFile& file) { return file.data() == pointer; });
  } else {
    release_pages(pointer, bytes);
  }
}

std::unique_ptr<Region> CpuDevice::make_region(Memory memory) {
  if (memory == Memory::kOffload) return std::make_unique<FileRegion>(files_, offload_folder_);
  return make_page_region();
}

void CpuDevice::copy(void* to, const void* from, size_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

std::unique_ptr<Event> CpuDevice::make_event(Timed timed) {
  return std::make_unique<PassedEvent>(timed == Timed::kYes);
}

void CpuDevice::zero(void* pointer, size_t bytes) {
  pool_.run_ranges(static_cast<int64_t>(bytes), kPageTaskBytes, [=](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(pointer) + begin, 0, end - begin);
  });
}

void CpuDevice::copy_strided(const StridedCopy& args) {
  pool_.run_ranges(args.rows, grain_for(args.width, 1 << 18), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (args.from_rows != nullptr) prefetch(args.source(std::min(i + kUsesAhead, end - 1)));
      std::memcpy(args.target(i), args.source(i), args.width);
    }
  });
}

}  // namespace tbe::cpu
