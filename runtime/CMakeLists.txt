tbe_library(tbe_runtime
  SOURCES accumulator.cc context.cc diagnose.cc embeddings.cc functional.cc gpu_choice.cc
          gradient_screen.cc kept_gradients.cc layout.cc resources.cc routing.cc row_access.cc step.cc
          table_store.cc vector_exchange.cc comm/host_communicator.cc comm/in_process.cc comm/overlapping.cc
          comm/mpi_communicator.cc comm/mpi_lifetime.cc comm/peers.cc comm/rank_environment.cc
          comm/staged_communicator.cc comm/transport_communicator.cc
          checkpoint/export.cc checkpoint/directory.cc
          checkpoint/live_arrays.cc checkpoint/load.cc checkpoint/manifest.cc checkpoint/rank_file.cc
          checkpoint/reshard.cc checkpoint/retention.cc checkpoint/safetensors.cc checkpoint/save.cc
          metering/exporter.cc metering/metered_communicator.cc metering/phase_timer.cc
          metering/step_metrics.cc
  USES tbe_kernels tbe_monitoring tbe_sharding
  HIDES MPI::MPI_CXX nlohmann_json::nlohmann_json PkgConfig::xxHash)

tbe_compile_apart(functional.cc comm/in_process.cc comm/overlapping.cc comm/transport_communicator.cc)

# For the programs alone.
tbe_library(tbe_control
  SOURCES control/client.cc control/coordinator.cc control/heartbeat.cc control/run_files.cc
          control/watchdog.cc control/wire.cc
  USES tbe_runtime nlohmann_json::nlohmann_json
  HIDES Boost::boost)

# The library that is installed. The C API calls all of the C++ one, and so draws it in.
add_library(tbe_shared SHARED c/embeddings.cc c/functional.cc c/status.cc comm/transport_communicator.cc)
target_link_libraries(tbe_shared PUBLIC tbe_api PRIVATE tbe_runtime)
tbe_installed_library(tbe_shared tbe tbe exports.map)

if(tbe_has_cuda AND TBE_NCCL_HEADERS)
  target_sources(tbe_runtime PRIVATE comm/nccl_communicator.cc comm/nccl_library.cc comm/nccl_session.cc)
  target_include_directories(tbe_runtime SYSTEM PRIVATE ${TBE_NCCL_HEADERS})
  target_link_libraries(tbe_runtime PRIVATE CUDA::cudart_static)
else()
  target_sources(tbe_runtime PRIVATE comm/nccl_absent.cc)
endif()
