tbe_library(tbe_runtime
  SOURCES accumulator.cc context.cc diagnose.cc embeddings.cc functional.cc gpu_choice.cc
          gradient_screen.cc layout.cc resources.cc routing.cc row_access.cc step.cc
          table_store.cc comm/host_communicator.cc comm/in_process.cc
          comm/mpi_communicator.cc comm/mpi_lifetime.cc comm/peers.cc comm/staged_communicator.cc
  USES tbe_kernels tbe_sharding
  HIDES MPI::MPI_CXX)
add_library(tbe::tbe ALIAS tbe_runtime)

if(tbe_has_cuda AND TBE_NCCL_HEADERS)
  target_sources(tbe_runtime PRIVATE comm/nccl_communicator.cc)
  target_include_directories(tbe_runtime SYSTEM PRIVATE ${TBE_NCCL_HEADERS})
  target_link_libraries(tbe_runtime PRIVATE CUDA::cudart_static)
else()
  target_sources(tbe_runtime PRIVATE comm/nccl_absent.cc)
endif()
