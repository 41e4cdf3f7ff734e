tbe_library(tbe_dense
  SOURCES architecture.cc dlrm.cc cpu/interactions.cc cpu/ops.cc
  USES tbe_runtime
  HIDES tbe_highway PkgConfig::OpenBLAS)

if(tbe_has_cuda)
  tbe_cuda_kernels(tbe_dense_cuda cuda/kernels.cu)
  target_sources(tbe_dense PRIVATE cuda/ops.cc)
  target_compile_definitions(tbe_dense PRIVATE TBE_HAS_CUDA)
  target_link_libraries(tbe_dense PRIVATE tbe_dense_cuda CUDA::cudart_static)
endif()
