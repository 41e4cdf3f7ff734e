set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(demo-clicks demo/clicks.cc)
target_link_libraries(demo-clicks PRIVATE tbe_job)

# The tests build these against an installed copy. Here the linters get to see them.
foreach(name train score)
  add_executable(c-${name} c/${name}.c)
  target_link_libraries(c-${name} PRIVATE tbe::tbe)
endforeach()
add_subdirectory(mpi)
add_subdirectory(shampoo)
