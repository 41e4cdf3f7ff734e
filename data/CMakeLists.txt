tbe_library(tbe_data
  SOURCES columns.cc dataset.cc files.cc parser.cc reader.cc records.cc
  USES tbe_config Threads::Threads
  HIDES ZLIB::ZLIB FastFloat::fast_float PkgConfig::xxHash)
