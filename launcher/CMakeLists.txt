tbe_library(tbe_launcher
  SOURCES commands.cc hosts.cc inspect.cc launch.cc logs.cc mpirun.cc process.cc
  USES tbe_worker)

add_executable(tbe main.cc)
target_link_libraries(tbe PRIVATE tbe_launcher CLI11::CLI11)
