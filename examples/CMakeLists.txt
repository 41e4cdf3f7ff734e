set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(demo-clicks demo/clicks.cc)
target_link_libraries(demo-clicks PRIVATE tbe_job)

# The tests build these against an installed copy. Here the linters get to see them.
add_executable(c-example c/train.c)
target_link_libraries(c-example PRIVATE tbe::tbe)
add_subdirectory(mpi)
add_subdirectory(shampoo)
