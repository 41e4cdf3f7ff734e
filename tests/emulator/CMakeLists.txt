# The .cu files, compiled for the host, and the stand-ins for NVIDIA's libraries. As objects they come
# before the real ones on a link line, which then go unused.
find_package(Boost CONFIG REQUIRED COMPONENTS context)

foreach(header cub/device/device_radix_sort.cuh cub/device/device_scan.cuh)
  file(CONFIGURE OUTPUT include/${header} CONTENT "#include \"tests/emulator/cub.h\"\n")
endforeach()

get_property(kernels GLOBAL PROPERTY TBE_CUDA_SOURCES)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-include;tests/emulator/device.h;-Wno-unknown-pragmas")

function(tbe_emulator name)
  add_library(${name} OBJECT cublas.cc devices.cc links.cc memory.cc nccl.cc streams.cc threads.cc ${ARGN})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
  target_include_directories(${name} SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${TBE_NCCL_HEADERS})
  target_link_libraries(${name} PUBLIC tbe_optim Boost::context)
  # The runtime looks for NCCL, cuBLAS and the driver in the program first.
  target_link_options(${name} INTERFACE
    LINKER:--export-dynamic-symbol=nccl*,--export-dynamic-symbol=cu*)
endfunction()

tbe_emulator(tbe_emulator ${kernels})

# The table kernels of both backends once more, making a call at each basic block. The stand-ins make
# none, and that includes CUB's sort and scan.
list(TRANSFORM kernels REPLACE ".+/(primitives|sort)[.]cu" "" OUTPUT_VARIABLE counted)
set(on_cpus backward hot_rows route simd sort table_kernels)
list(TRANSFORM on_cpus REPLACE ".+" "${PROJECT_SOURCE_DIR}/kernels/cpu/\\0.cc")
set_property(SOURCE ${counted} ${on_cpus} APPEND PROPERTY COMPILE_OPTIONS
  "$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,tbe_counted_kernels>:-fsanitize-coverage=trace-pc>")
tbe_emulator(tbe_counted_kernels ${kernels} ${on_cpus})
target_link_libraries(tbe_counted_kernels PRIVATE tbe_highway)
set_target_properties(tbe_counted_kernels PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
