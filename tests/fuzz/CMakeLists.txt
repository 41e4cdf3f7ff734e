# Any build has the targets' objects, for clang-tidy. The preset `fuzz` links them, with only the
# sources that they reach.
add_library(tbe_fuzz_objects OBJECT EXCLUDE_FROM_ALL checkpoint.cc control.cc entry.cc shards.cc text.cc)
target_link_libraries(tbe_fuzz_objects PRIVATE tbe_launcher)
set_target_properties(tbe_fuzz_objects PROPERTIES UNITY_BUILD OFF)
set_source_files_properties(checkpoint.cc PROPERTIES COMPILE_DEFINITIONS
  TBE_CHECKPOINT="${PROJECT_SOURCE_DIR}/tests/fixtures/checkpoint-v4/000003-step-5")
if(NOT TBE_FUZZ)
  return()
endif()

file(GLOB_RECURSE data RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/data/*.cc)
list(FILTER data EXCLUDE REGEX /arrow/)
set(reached ${data} launcher/init.cc sharding/plan.cc)
foreach(name chain directory export manifest rank_file table_reader)
  list(APPEND reached runtime/checkpoint/${name}.cc)
endforeach()
foreach(name coordinator heartbeat run_files watchdog)
  list(APPEND reached job/control/${name}.cc)
endforeach()
list(TRANSFORM reached PREPEND ${PROJECT_SOURCE_DIR}/)
tbe_library(tbe_fuzzed SOURCES ${reached}
  USES tbe_monitoring tbe_optim nlohmann_json::nlohmann_json PkgConfig::xxHash ZLIB::ZLIB FastFloat::fast_float)

foreach(name checkpoint control shards text)
  add_executable(fuzz-${name} entry.cc ${name}.cc)
  target_link_libraries(fuzz-${name} PRIVATE tbe_fuzzed -fsanitize=fuzzer)
endforeach()
