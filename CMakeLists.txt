cmake_minimum_required(VERSION 3.22)
project(tbe VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Trains the embedding tables of recommendation models")

option(TBE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TBE_PYTHON "Build the Python module, with the nanobind of Python_EXECUTABLE" OFF)
option(TBE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TBE_FUZZ "Build the libFuzzer targets, with Clang; see the preset" OFF)
option(TBE_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)
include(cmake/cuda.cmake)

# pip puts NVIDIA's libraries beside the package, and there they are found when they are first needed.
if(SKBUILD AND tbe_has_cuda)
  set(CMAKE_INSTALL_RPATH $ORIGIN/../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib $ORIGIN/../nvidia/nccl/lib)
endif()

# A folder may include only those before it, and the build checks that.
set(tbe_layers base config data optim monitoring kernels sharding runtime dense job launcher worker
  diagnostics cli)
add_subdirectory(include)
foreach(folder IN LISTS tbe_layers)
  add_subdirectory(${folder})
endforeach()
tbe_check_layers(tbe_base ${tbe_layers})
if(TBE_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
include(cmake/install.cmake)

if(TBE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TBE_TESTS OR TBE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
