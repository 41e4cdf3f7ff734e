# It runs only where it is built, and may use all that this processor has.
add_library(bare MODULE EXCLUDE_FROM_ALL bare.cc)
target_include_directories(bare PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(bare PRIVATE -march=native -fopenmp)
target_link_options(bare PRIVATE -fopenmp)
