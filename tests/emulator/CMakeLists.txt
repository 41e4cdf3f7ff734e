# The .cu files, compiled for the host, and the stand-ins for NVIDIA's libraries. As objects they come
# before the real ones on a link line, which then go unused.
find_package(Boost CONFIG REQUIRED COMPONENTS context)

foreach(header cub/device/device_radix_sort.cuh cub/device/device_scan.cuh)
  file(CONFIGURE OUTPUT include/${header} CONTENT "#include \"tests/emulator/cub.h\"\n")
endforeach()

get_property(kernels GLOBAL PROPERTY TBE_CUDA_SOURCES)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-include;tests/emulator/device.h;-Wno-unknown-pragmas")

add_library(tbe_emulator OBJECT cublas.cc devices.cc links.cc memory.cc nccl.cc streams.cc threads.cc
  ${kernels})
target_include_directories(tbe_emulator PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
target_include_directories(tbe_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${TBE_NCCL_HEADERS})
target_link_libraries(tbe_emulator PUBLIC tbe_optim Boost::context)
# The runtime looks for NCCL, cuBLAS and the driver in the program first.
target_link_options(tbe_emulator INTERFACE
  LINKER:--export-dynamic-symbol=nccl*,--export-dynamic-symbol=cu*)
