// BLAS runs on one thread, inside the device's own, so that two pools never fight over the cores.
#pragma once

#include <cblas.h>

#include <cstdint>

namespace tbe::cpu {

/// While one of these lives. The program around the library then gets its own setting back.
class SerialBlas {
 public:
  SerialBlas();
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;
  ~SerialBlas();
};

/// OpenBLAS maps a work buffer for each thread that is inside it, and tries for ever if it cannot.
/// This has it map them now, and throws SystemError if the address space has no room.
void reserve_blas_buffers(int threads);

inline blasint blas_int(int64_t value) { return static_cast<blasint>(value); }

/// Row-major.
struct Operand {
  const float* data;
  int64_t stride;
  CBLAS_TRANSPOSE transpose = CblasNoTrans;
};

/// c[m, n] = a[m, k] b[k, n] + keep c
void multiply(int64_t m, int64_t n, int64_t k, Operand a, Operand b, float keep, float* c,
              int64_t stride);
/// The same with a's transpose for b, and for the lower triangle of c[n, n] only.
void multiply_by_itself(int64_t n, int64_t k, Operand a, float keep, float* c, int64_t stride);

}  // namespace tbe::cpu
