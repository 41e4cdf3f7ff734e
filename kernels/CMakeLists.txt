# Highway, with one copy of each kernel for AVX-512, AVX2 or NEON, and one for any processor.
add_library(tbe_highway INTERFACE)
target_link_libraries(tbe_highway INTERFACE hwy::hwy)
target_compile_definitions(tbe_highway INTERFACE HWY_COMPILE_ALL_ATTAINABLE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

tbe_library(tbe_kernels
  SOURCES cpu/backend.cc cpu/backward.cc cpu/forward.cc cpu/memory.cc cpu/route.cc cpu/simd.cc
          cpu/sort.cc cpu/thread_pool.cc
  USES tbe_optim Threads::Threads
  HIDES tbe_highway)
