tbe_library(tbe_dense
  SOURCES architecture.cc dlrm.cc cpu/interactions.cc cpu/ops.cc
  USES tbe_runtime
  HIDES tbe_highway PkgConfig::OpenBLAS)
