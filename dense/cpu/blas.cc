#include "dense/cpu/blas.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <mutex>
#include <vector>

#include "base/text.h"
#include "tbe/error.h"

// OpenBLAS exports these two, and has no header for them.
extern "C" void* blas_memory_alloc(int position);
extern "C" void blas_memory_free(void* buffer);

namespace tbe::cpu {
namespace {

struct Holders {
  std::mutex mutex;
  int count = 0;
  int threads_before = 1;
  int buffers = 0;
};

Holders& holders() {
  static Holders all;
  return all;
}

}  // namespace

SerialBlas::SerialBlas() {
  const std::scoped_lock lock(holders().mutex);
  if (holders().count++ > 0) return;
  holders().threads_before = openblas_get_num_threads();
  openblas_set_num_threads(1);
}

SerialBlas::~SerialBlas() {
  const std::scoped_lock lock(holders().mutex);
  if (--holders().count == 0) openblas_set_num_threads(holders().threads_before);
}

void reserve_blas_buffers(int threads) {
  // The largest buffer that any build of OpenBLAS uses on x86 or Arm, with room for alignment.
  constexpr size_t kBufferBytes = size_t{129} << 20;
  const std::scoped_lock lock(holders().mutex);
  const auto has_room = [] {
    void* probe =
        mmap(nullptr, kBufferBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return probe != MAP_FAILED && munmap(probe, kBufferBytes) == 0;
  };
  std::vector<void*> taken;
  taken.reserve(threads);
  while (std::ssize(taken) < threads && (std::ssize(taken) < holders().buffers || has_room()))
    taken.push_back(blas_memory_alloc(0));
  for (void* buffer : taken) blas_memory_free(buffer);
  holders().buffers = std::max(holders().buffers, static_cast<int>(taken.size()));
  if (std::ssize(taken) == threads) return;
  throw SystemError(fmt::format(
      "out of memory: OpenBLAS needs 128 MiB of address space for each of {}. Raise ulimit -v, or "
      "lower runtime.threads",
      counted(threads, "thread")));
}

void multiply(int64_t m, int64_t n, int64_t k, Operand a, Operand b, float keep, float* c,
              int64_t stride) {
  cblas_sgemm(CblasRowMajor, a.transpose, b.transpose, blas_int(m), blas_int(n), blas_int(k), 1,
              a.data, blas_int(a.stride), b.data, blas_int(b.stride), keep, c, blas_int(stride));
}

void multiply_by_itself(int64_t n, int64_t k, Operand a, float keep, float* c, int64_t stride) {
  cblas_ssyrk(CblasRowMajor, CblasLower, a.transpose, blas_int(n), blas_int(k), 1, a.data,
              blas_int(a.stride), keep, c, blas_int(stride));
}

}  // namespace tbe::cpu
