tbe_library(tbe_data
  SOURCES cursor.cc dataset.cc files.cc mapped_reads.cc reader.cc samples.cc init/survey.cc
          safetensors/convert.cc safetensors/sample_shard.cc safetensors/tensors.cc text/bags.cc
          text/byte_stream.cc text/columns.cc text/first_rows.cc text/numbers.cc
          text/records.cc text/row.cc text/source.cc text/text_stream.cc
  USES tbe_config nlohmann_json::nlohmann_json PkgConfig::xxHash Threads::Threads
  HIDES ZLIB::ZLIB FastFloat::fast_float)
