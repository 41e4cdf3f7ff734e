tbe_library(tbe_data
  SOURCES bags.cc byte_stream.cc columns.cc convert.cc cursor.cc dataset.cc decimal.cc files.cc
          first_rows.cc mapped_reads.cc numbers.cc reader.cc records.cc row.cc samples.cc shards.cc
          source.cc survey.cc tensors.cc
  USES tbe_config nlohmann_json::nlohmann_json PkgConfig::xxHash Threads::Threads
  HIDES ZLIB::ZLIB FastFloat::fast_float)
