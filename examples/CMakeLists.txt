add_executable(demo-clicks demo/clicks.cc)
target_link_libraries(demo-clicks PRIVATE tbe_worker)

add_executable(library-example library.cc)
target_link_libraries(library-example PRIVATE tbe::tbe)

set_target_properties(demo-clicks library-example PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
