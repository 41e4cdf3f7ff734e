# CUDA is used where its toolkit is found. Its runtime is linked statically, and NCCL and cuBLAS are
# loaded on first use, so the programs start on any machine.
include(CheckLanguage)
set(TBE_CUDA AUTO CACHE STRING "Build the CUDA backend: AUTO, ON or OFF")
set(tbe_has_cuda OFF)

if(TBE_CUDA)
  find_package(CUDAToolkit 12.0 QUIET)
  if(CUDAToolkit_FOUND AND NOT DEFINED ENV{CUDACXX} AND NOT DEFINED CMAKE_CUDA_COMPILER)
    set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  check_language(CUDA)
  if(CUDAToolkit_FOUND AND CMAKE_CUDA_COMPILER AND TARGET CUDA::cublas)
    set(tbe_has_cuda ON)
  elseif(NOT TBE_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "TBE_CUDA needs a working CUDA toolkit, 12 or later, with cuBLAS")
  endif()
endif()
if(NOT tbe_has_cuda)
  message(STATUS "Building without CUDA")
  return()
endif()

# Machine code for the A100 and the H100, and PTX that the driver compiles for later GPUs.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs to compile for")
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which does not know that nvcc has this flag
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()
find_path(TBE_NCCL_HEADERS nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)
if(NOT TBE_NCCL_HEADERS)
  message(STATUS "Building without NCCL: GPUs will exchange through host memory")
endif()

# tbe_cuda_kernels(name SOURCES...): a library of .cu files, which the tests' emulator compiles too.
function(tbe_cuda_kernels name)
  add_library(${name} STATIC ${ARGN})
  target_link_libraries(${name} PRIVATE tbe_optim)
  target_compile_options(${name} PRIVATE -Xptxas=-warn-spills -Werror=cross-execution-space-call
                         --expt-relaxed-constexpr
                         $<$<BOOL:${TBE_WERROR}>:-Werror=all-warnings -Xptxas=-Werror>)
  # A spill fails the build. One in CUB's own kernels depends on the toolkit, and only fails CI.
  set(ours ${ARGN})
  list(REMOVE_ITEM ours cuda/primitives.cu)
  set_source_files_properties(${ours} PROPERTIES COMPILE_OPTIONS -Xptxas=-Werror)
  # The emulator's way of compiling them is the one that clang-tidy can follow.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  set_property(GLOBAL APPEND PROPERTY TBE_CUDA_SOURCES ${ARGN})
endfunction()
