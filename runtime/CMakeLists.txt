tbe_library(tbe_runtime
  SOURCES api/embeddings.cc api/functional.cc api/keys.cc api/rows.cc api/training.cc
          checkpoint/chain.cc checkpoint/directory.cc checkpoint/export.cc checkpoint/live_arrays.cc checkpoint/load.cc
          checkpoint/manifest.cc checkpoint/rank_file.cc checkpoint/reshard.cc checkpoint/retention.cc
          checkpoint/saver.cc checkpoint/shard_writer.cc checkpoint/table_reader.cc
          comm/direct_communicator.cc comm/host_communicator.cc comm/in_process.cc
          comm/meeting.cc comm/peer_link.cc comm/mpi_communicator.cc comm/mpi_library.cc
          comm/mpi_lifetime.cc comm/overlapping.cc comm/peers.cc comm/rank_environment.cc comm/ring.cc
          comm/transport_communicator.cc device/context.cc device/exchange.cc device/hardware.cc
          device/resources.cc metering/metered_communicator.cc metering/phase_timer.cc
          metering/step_metrics.cc metering/telemetry.cc step/accumulator.cc step/delta.cc step/diagnose.cc
          step/engine.cc step/gradient_check.cc step/key_snapshot.cc step/layout.cc step/relay.cc
          step/replicas.cc step/routing.cc step/routing_pool.cc step/slices.cc step/snapshot.cc
          step/vector_exchange.cc tables/key_access.cc tables/key_shard.cc tables/key_store.cc
          tables/row_access.cc tables/table_store.cc
  USES tbe_kernels tbe_monitoring tbe_sharding
  HIDES Boost::boost nlohmann_json::nlohmann_json PkgConfig::xxHash)

# It takes only MPI's header. The library is loaded by its versioned name, such as libmpi.so.40.
set(mpi ${MPI_CXX_LIBRARIES})
list(FILTER mpi EXCLUDE REGEX "cxx[^/]*$")
list(GET mpi 0 mpi)
file(REAL_PATH ${mpi} mpi)
cmake_path(GET mpi PARENT_PATH mpi_folder)
string(REGEX MATCH "[^/]+\\.so(\\.[0-9]+)?" mpi_file ${mpi})
target_include_directories(tbe_runtime SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
target_compile_definitions(tbe_runtime PRIVATE ${MPI_CXX_COMPILE_DEFINITIONS}
  TBE_MPI_FILE="${mpi_file}" TBE_MPI_FOLDER="${mpi_folder}")

tbe_compile_apart(comm/direct_communicator.cc comm/meeting.cc comm/transport_communicator.cc)

# The library that is installed. The C API calls all of the C++ one, and so draws it in.
add_library(tbe_shared SHARED api/c/embeddings.cc api/c/functional.cc api/c/status.cc
  comm/direct_communicator.cc comm/transport_communicator.cc)
target_link_libraries(tbe_shared PUBLIC tbe_api PRIVATE tbe_runtime)
tbe_installed_library(tbe_shared tbe tbe api/exports.map)

if(tbe_has_cuda AND TBE_NCCL_HEADERS)
  target_sources(tbe_runtime PRIVATE comm/nccl_communicator.cc comm/nccl_library.cc comm/nccl_session.cc)
  target_include_directories(tbe_runtime SYSTEM PRIVATE ${TBE_NCCL_HEADERS})
  target_link_libraries(tbe_runtime PRIVATE CUDA::cudart_static)
else()
  target_sources(tbe_runtime PRIVATE comm/nccl_absent.cc)
endif()
