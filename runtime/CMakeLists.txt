tbe_library(tbe_runtime
  SOURCES context.cc diagnose.cc embeddings.cc layout.cc resources.cc routing.cc row_access.cc
          step.cc table_store.cc comm/host_communicator.cc comm/in_process.cc
          comm/mpi_communicator.cc comm/mpi_lifetime.cc comm/peers.cc
  USES tbe_kernels tbe_sharding
  HIDES MPI::MPI_CXX)
add_library(tbe::tbe ALIAS tbe_runtime)
