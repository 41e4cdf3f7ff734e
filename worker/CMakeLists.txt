tbe_library(tbe_worker
  SOURCES feed.cc model.cc program.cc progress.cc run_folder.cc scores.cc train.cc
          bench/bench.cc bench/workload.cc selftest/reference.cc selftest/scenario.cc
  USES tbe_data tbe_dense nlohmann_json::nlohmann_json)
set_source_files_properties(program.cc PROPERTIES
  COMPILE_DEFINITIONS TBE_VERSION="${PROJECT_VERSION}")

add_executable(tbe-worker command.cc main.cc)
target_link_libraries(tbe-worker PRIVATE tbe_worker CLI11::CLI11)
