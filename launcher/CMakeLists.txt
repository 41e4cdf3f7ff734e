add_executable(tbe main.cc)
target_link_libraries(tbe PRIVATE tbe_worker CLI11::CLI11)
