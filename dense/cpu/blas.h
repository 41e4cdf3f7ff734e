// BLAS runs single-threaded inside the device's threads, so that two pools never compete for cores.
#pragma once

#include <cblas.h>

#include <cstdint>

namespace tbe::cpu {

/// Keeps BLAS on one thread while any instance lives, and then restores the program's setting.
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

/// A row-major matrix.
struct Operand {
  const float* data;
  int64_t stride;
  CBLAS_TRANSPOSE transpose = CblasNoTrans;
};

/// c[m, n] = a[m, k] b[k, n] + keep c
void multiply(int64_t m, int64_t n, int64_t k, Operand a, Operand b, float keep, float* c,
              int64_t stride);
/// c[n, n] = a[n, k] a^T + keep c, for the lower triangle of c only.
void multiply_by_itself(int64_t n, int64_t k, Operand a, float keep, float* c, int64_t stride);

}  // namespace tbe::cpu
