# Highway, with one copy of each kernel for AVX-512, AVX2 or NEON, and one for any processor.
add_library(tbe_highway INTERFACE)
target_link_libraries(tbe_highway INTERFACE hwy::hwy)
target_compile_definitions(tbe_highway INTERFACE HWY_COMPILE_ALL_ATTAINABLE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

tbe_library(tbe_kernels
  SOURCES cpu/backward.cc cpu/cache.cc cpu/device.cc cpu/hot_rows.cc cpu/keys.cc cpu/memory.cc
          cpu/offload_file.cc cpu/route.cc cpu/simd.cc cpu/sort.cc cpu/table_kernels.cc
          cpu/thread_pool.cc
  USES tbe_optim Threads::Threads
  HIDES tbe_highway Boost::boost)

set_target_properties(tbe_kernels PROPERTIES UNITY_BUILD OFF)

# The update has a copy for plain rows. Were the compiler to fuse products, it might do so in another
# way there, and a cache would change the last bit. The second flag lets it make vectors of loops that choose.
set_source_files_properties(cpu/simd.cc PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math")

if(tbe_has_cuda)
  tbe_cuda_kernels(tbe_kernels_cuda
    cuda/assemble.cu cuda/by_id.cu cuda/cache.cu cuda/elementwise.cu cuda/evict.cu cuda/keys.cu
    cuda/link.cu cuda/pool.cu cuda/primitives.cu cuda/route.cu cuda/gradient_check.cu cuda/sort.cu cuda/split.cu
    cuda/summed_rows.cu cuda/update.cu)
  set_property(SOURCE cuda/summed_rows.cu cuda/update.cu APPEND PROPERTY COMPILE_OPTIONS --fmad=false)
  target_sources(tbe_kernels PRIVATE
    cuda/api.cc cuda/device.cc cuda/gpu.cc cuda/graphs.cc cuda/library.cc cuda/region.cc)
  target_link_libraries(tbe_kernels PRIVATE tbe_kernels_cuda CUDA::cudart_static)
  set_source_files_properties(cuda/library.cc PROPERTIES
    COMPILE_DEFINITIONS TBE_CUDA_LIBRARY_FOLDER="${CUDAToolkit_LIBRARY_DIR}")
else()
  target_sources(tbe_kernels PRIVATE cuda/absent.cc)
endif()
