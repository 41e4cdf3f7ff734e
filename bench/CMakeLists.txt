# It runs only where it is built, and may use all that this processor has.
add_library(bare MODULE EXCLUDE_FROM_ALL bare.cc)
target_include_directories(bare PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(bare PRIVATE -march=native -fopenmp)
target_link_options(bare PRIVATE -fopenmp)

# For the GPU bundle.
add_custom_target(bundle-tools)
if(TARGET CUDA::cupti)
  add_library(kernel_times MODULE EXCLUDE_FROM_ALL kernel_times.cc)
  target_compile_definitions(kernel_times PRIVATE FMT_HEADER_ONLY)
  target_link_libraries(kernel_times PRIVATE CUDA::cupti Boost::boost)
  add_dependencies(bundle-tools kernel_times)
endif()
