# What planning needs to know of the model. The launcher links this alone.
tbe_library(tbe_dense_shapes SOURCES architecture.cc footprint.cc shampoo/blocks.cc USES tbe_sharding)

# The forward pass without BLAS, for serving.
tbe_library(tbe_dense_inference SOURCES cpu/inference.cc cpu/interactions.cc
  USES tbe_dense_shapes tbe_kernels HIDES tbe_highway)

tbe_library(tbe_dense
  SOURCES dlrm.cc optimizer.cc cpu/blas.cc cpu/ops.cc
          cpu/shampoo.cc shampoo/api.cc shampoo/roots.cc shampoo/stepper.cc
  USES tbe_dense_inference tbe_runtime
  HIDES tbe_highway PkgConfig::OpenBLAS)

tbe_compile_apart(cpu/inference.cc cpu/interactions.cc shampoo/api.cc)

if(tbe_has_cuda)
  tbe_cuda_kernels(tbe_dense_cuda cuda/kernels.cu cuda/shampoo_kernels.cu)
  target_sources(tbe_dense PRIVATE cuda/dots.cc cuda/epilogue.cc cuda/ops.cc cuda/shampoo.cc)
  target_compile_definitions(tbe_dense PRIVATE TBE_HAS_CUDA)
  target_link_libraries(tbe_dense PRIVATE tbe_dense_cuda CUDA::cudart_static)
endif()

# Installed beside libtbe, which so links no BLAS. Each has its own copy of the backends.
add_library(tbe_shampoo SHARED shampoo/api.cc)
target_link_libraries(tbe_shampoo PRIVATE tbe_dense INTERFACE tbe_shared)
tbe_installed_library(tbe_shampoo tbe-shampoo shampoo shampoo/exports.map)
