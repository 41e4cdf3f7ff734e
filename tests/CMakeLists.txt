# Labels: `unit` is the C++ tests, `programs` runs the binaries, `cuda` runs either on the
# emulated GPU, and `long` and `cluster` are left to test-long.
find_package(GTest REQUIRED)
find_program(TBE_PYTEST NAMES pytest-3 pytest REQUIRED)

# Tests spend their time in the library, and compile twice as fast this way.
add_compile_options(-O1)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

tbe_library(tbe_test_support
  SOURCES support/checks.cc support/ranks.cc
  USES tbe_diagnostics GTest::gtest_main MPI::MPI_CXX)

# These run on every backend and instruction set.
add_library(tbe_target_tests OBJECT
  dense/dlrm_test.cc dense/shampoo_test.cc runtime/bad_input_test.cc runtime/checkpoint_test.cc
  runtime/delta_test.cc runtime/functional_test.cc runtime/kept_gradients_test.cc runtime/key_checkpoint_test.cc
  runtime/key_property_test.cc runtime/key_table_test.cc runtime/lookup_test.cc runtime/metrics_test.cc
  runtime/numbers_test.cc runtime/placement_test.cc runtime/precision_test.cc
  runtime/property_test.cc runtime/step_test.cc runtime/update_test.cc
  runtime/sharding_test.cc runtime/exchange_test.cc worker/pipeline_test.cc)
target_link_libraries(tbe_target_tests PUBLIC tbe_test_support)

add_executable(tbe-tests
  base/temporary_test.cc config/job_test.cc data/features_test.cc data/order_test.cc
  data/reader_test.cc data/records_test.cc data/shards_test.cc
  kernels/cpu_test.cc kernels/key_index_test.cc
  kernels/offload_file_test.cc optim/schedule_test.cc
  launcher/history_test.cc launcher/hosts_test.cc launcher/logs_test.cc runtime/communicator_test.cc
  job/messages_test.cc job/watchdog_test.cc runtime/resources_test.cc worker/binding_test.cc
  sharding/planner_test.cc sharding/prediction_test.cc support/cpu_targets.cc
  job/scores_test.cc diagnostics/workload_test.cc runtime/direct_test.cc)
target_link_libraries(tbe-tests PRIVATE tbe_target_tests tbe_launcher ZLIB::ZLIB)

# It sees only what the shared library exports.
add_executable(tbe-c-tests runtime/c_api_test.cc serving/predictor_test.cc)
target_compile_definitions(tbe-c-tests PRIVATE TBE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(tbe-c-tests PRIVATE tbe::tbe GTest::gtest_main)
target_include_directories(tbe-c-tests PRIVATE ${PROJECT_SOURCE_DIR})

add_custom_target(unit-tests DEPENDS tbe-tests tbe-c-tests)

add_executable(tbe-huge-tests long/huge_test.cc)
target_link_libraries(tbe-huge-tests PRIVATE tbe_test_support)

# tbe_test(name LABEL ... [RANKS n] [ENV ...] COMMAND ...)
function(tbe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "RANKS" "LABEL;ENV;COMMAND")
  if(arg_RANKS)
    list(PREPEND arg_COMMAND ${MPIEXEC_EXECUTABLE} -n ${arg_RANKS} --oversubscribe
         --allow-run-as-root --bind-to none)
    list(APPEND arg_ENV ASAN_OPTIONS=detect_leaks=0)  # Open MPI leaks
  endif()
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABEL}" ENVIRONMENT "${arg_ENV}" TIMEOUT 1200)
  if(arg_LABEL MATCHES "long|cluster" OR TBE_SANITIZE)
    set_tests_properties(${name} PROPERTIES TIMEOUT 3600)
  endif()
endfunction()

set(tests $<TARGET_FILE:tbe-tests> --gtest_brief=1)
tbe_test(parts LABEL unit COMMAND ${tests} --gtest_filter=-On/*)
tbe_test(c-api LABEL unit COMMAND tbe-c-tests --gtest_brief=1)
tbe_test(step-in-process LABEL unit COMMAND ${tests} --gtest_filter=On/*)
tbe_test(step-over-mpi LABEL unit RANKS 4 COMMAND ${tests} --gtest_filter=On/*:Communicators.*)

if(NOT TBE_SANITIZE)
  add_executable(tbe-memory-tests worker/memory_test.cc)
  target_link_libraries(tbe-memory-tests PRIVATE tbe_test_support)
  target_link_options(tbe-memory-tests PRIVATE LINKER:--wrap=cblas_sgemm)
  tbe_test(memory LABEL unit COMMAND tbe-memory-tests)
endif()

set(pytest ENV TBE_BUILD=${PROJECT_BINARY_DIR} ASAN_OPTIONS=detect_leaks=0 PYTHONDONTWRITEBYTECODE=1
  COMMAND ${TBE_PYTEST} -q -p no:cacheprovider)
set(programs ${CMAKE_CURRENT_SOURCE_DIR}/programs)
set(live checkpoints control ending environment follow hosts identity launch metrics ownership page)
set(apart ${live} bundle cuda install slurm soak ssh threads wheel)
list(TRANSFORM apart REPLACE ".+" "--ignore=${programs}/test_\\0.py")
tbe_test(programs LABEL programs ${pytest} ${programs} ${apart})
foreach(topic IN LISTS live)
  tbe_test(${topic} LABEL programs ${pytest} -rs ${programs}/test_${topic}.py)
endforeach()
tbe_test(soak LABEL long ${pytest} -s ${programs}/test_soak.py)
foreach(topic bundle slurm ssh wheel)
  tbe_test(${topic} LABEL cluster ${pytest} -rs ${programs}/test_${topic}.py)
endforeach()
if(NOT TBE_SANITIZE)
  tbe_test(install LABEL programs ${pytest} ${programs}/test_install.py)
endif()

if(CMAKE_CXX_FLAGS MATCHES sanitize=thread)
  tbe_test(threads-of-parts LABEL threads COMMAND ${tests}
    --gtest_filter=Communicators.*:*Direct.*:Meetings.*:Deadlines.*:Overlap.*:Functional.*:Readers.*:Orders.*:Shards.*:TextFiles.*:On/Exchanges.*:On/Functions.*:On/Key*:On/Placements.*:On/Precisions.*:On/Deltas.*)
  tbe_test(threads-of-predictors LABEL threads COMMAND tbe-c-tests --gtest_filter=Predictors.*)
  tbe_test(threads-of-programs LABEL threads ${pytest} ${programs}/test_threads.py)
endif()

if(TBE_PYTHON)
  tbe_test(python LABEL python ENV TBE_BUILD=${PROJECT_BINARY_DIR} PYTHONDONTWRITEBYTECODE=1
    PYTHONPATH=${PROJECT_BINARY_DIR}/python:${programs}
    COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/python)
endif()

set(huge $<TARGET_FILE:tbe-huge-tests>)
tbe_test(many-seeds LABEL long ENV TBE_SEEDS=1000 COMMAND ${tests} --gtest_filter=On/*Property.*:*NoBit*)
tbe_test(huge-table LABEL long COMMAND ${huge} --gtest_filter=*Rows*)
tbe_test(huge-message LABEL long RANKS 2 COMMAND ${huge} --gtest_filter=*Message*)

if(NOT tbe_has_cuda OR NOT TBE_NCCL_HEADERS)
  message(STATUS "The CUDA tests need the toolkit and NCCL's header, and are left out")
  return()
endif()
add_subdirectory(emulator)

# For a physical GPU. The GPU bundle runs it.
add_executable(tbe-gpu-tests cuda/targets.cc)
target_link_libraries(tbe-gpu-tests PRIVATE tbe_target_tests)

add_executable(tbe-cuda-tests cuda/emulator_test.cc cuda/gpu_test.cc cuda/nccl_beside_test.cc
  cuda/nccl_test.cc cuda/steady_step_test.cc cuda/targets.cc)
target_link_libraries(tbe-cuda-tests PRIVATE tbe_emulator tbe_target_tests)
add_dependencies(unit-tests tbe-cuda-tests)
add_executable(tbe-worker-emulated)
target_link_libraries(tbe-worker-emulated PRIVATE tbe_emulator tbe_worker_main)
add_executable(tbe-shampoo-steps cuda/shampoo_steps.cc)
target_link_libraries(tbe-shampoo-steps PRIVATE tbe_emulator tbe_dense)

set(tests $<TARGET_FILE:tbe-cuda-tests> --gtest_brief=1)
tbe_test(cuda-in-process LABEL cuda unit COMMAND ${tests} --gtest_filter=-Nccl*)
tbe_test(cuda-over-nccl LABEL cuda unit RANKS 4 ENV TBE_EMULATED_GPUS=4 TBE_EMULATOR_SEED=2
  COMMAND ${tests} --gtest_filter=On/*:NcclSteadyStep.*:-On/Gpus.*)
# After a failure, the ranks leave without finalizing MPI.
tbe_test(cuda-nccl-failures LABEL cuda unit RANKS 3 ENV TBE_EMULATED_GPUS=3
  OMPI_MCA_orte_allowed_exit_without_sync=1 PRTE_MCA_prte_allowed_exit_without_sync=1
  COMMAND ${tests} --gtest_filter=Nccl.*)
foreach(setting TBE_EMULATED_NCCL=22809 TBE_EMULATED_NCCL=22105 NCCL_LAUNCH_ORDER_IMPLICIT=0)
  tbe_test(cuda-beside-ddp-${setting} LABEL cuda unit RANKS 2 ENV TBE_EMULATED_GPUS=2 ${setting}
    COMMAND ${tests} --gtest_filter=NcclBesideAnother.*)
endforeach()
tbe_test(cuda-programs LABEL cuda programs ${pytest} ${programs}/test_cuda.py)
tbe_test(many-seeds-emulated LABEL long ENV TBE_SEEDS=384 TBE_EMULATOR_SEED=3
  COMMAND ${tests} --gtest_filter=On/*Property.*:*NoBit*)

add_executable(tbe-work-tests EXCLUDE_FROM_ALL long/work_test.cc)
target_link_libraries(tbe-work-tests PRIVATE tbe_counted_kernels tbe_test_support)
tbe_test(work-of-an-id LABEL long COMMAND tbe-work-tests)
