// The CPU as a device. Its memory is the host's, and every call has finished when it returns.
#pragma once

#include <list>

#include "kernels/cpu/offload_file.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/key_kernels.h"
#include "kernels/table_kernels.h"

namespace tbe::cpu {

/// A task of this size has a few huge pages, so that threads seldom fault on the same one.
constexpr int64_t kPageTaskBytes = 8 << 20;

/// How many rows of this width make a task that is worth handing to a thread.
inline int64_t grain_for(int64_t width, int64_t floats = 1 << 15) { return 1 + floats / width; }

class CpuDevice final : public Device {
 public:
  CpuDevice(Simd simd, int threads, std::string offload_folder = "");

  std::string simd() const override;
  int threads() const override { return pool_.threads(); }
  TableKernels& kernels() override { return *kernels_; }
  KeyKernels& key_kernels() override { return *key_kernels_; }
  void* allocate(size_t bytes, Memory memory) override;
  void release(void* pointer, size_t bytes, Memory memory) noexcept override;
  std::unique_ptr<Region> make_region(Memory memory) override;
  void copy(void* to, const void* from, size_t bytes, Stream stream) override;
  void copy_strided(const StridedCopy& args) override;
  void zero(void* pointer, size_t bytes) override;
  std::unique_ptr<Event> make_event(Timed timed) override;
  void set_caller_stream(void* stream) override;

  /// The dense model shares the threads and the instruction set.
  ThreadPool& thread_pool() { return pool_; }
  Simd target() const { return simd_.simd; }

 private:
  std::unique_ptr<TableKernels> make_kernels();
  std::unique_ptr<KeyKernels> make_key_kernels();

  std::string offload_folder_;
  std::list<OffloadFile> files_;
  SimdKernels simd_;
  ThreadPool pool_;
  std::unique_ptr<TableKernels> kernels_;
  std::unique_ptr<KeyKernels> key_kernels_;
};

}  // namespace tbe::cpu
