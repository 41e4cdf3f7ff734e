// Marks functions that both the host compiler and nvcc compile into their kernels.
#pragma once

#ifdef __CUDACC__
#define TBE_INLINE __host__ __device__ __forceinline__
#else
#define TBE_INLINE __attribute__((always_inline)) inline
#endif
