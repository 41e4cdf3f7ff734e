tbe_library(tbe_launcher
  SOURCES cluster.cc commands.cc environment.cc history.cc hosts.cc init.cc inspect.cc launch.cc logs.cc mpirun.cc page.cc
          process.cc roles.cc servers.cc
  USES tbe_worker
  HIDES tbe_page)

add_executable(tbe main.cc)
target_link_libraries(tbe PRIVATE tbe_launcher tbe_one_blas_thread CLI11::CLI11)
