tbe_library(tbe_launcher
  SOURCES cluster.cc commands.cc comparison.cc environment.cc files.cc history.cc hosts.cc init.cc
          inspect.cc launch.cc logs.cc mpirun.cc page.cc process.cc servers.cc
  USES tbe_job
  HIDES tbe_page Boost::boost)

tbe_compile_apart(process.cc)
