tbe_library(tbe_data
  SOURCES arrivals.cc block_reader.cc counting.cc cursor.cc dataset.cc features.cc files.cc inputs.cc
          mapped_reader.cc mapped_reads.cc packed.cc parcels.cc reader.cc samples.cc source.cc
          init/column.cc init/crosses.cc init/extension.cc init/numbers.cc init/order.cc
          init/proposal.cc init/roles.cc init/rows.cc
          parquet/file.cc
          parquet/source.cc parquet/values.cc safetensors/convert.cc safetensors/sample_shard.cc
          safetensors/tensors.cc text/bags.cc text/byte_stream.cc text/cells.cc text/columns.cc
          text/first_rows.cc text/numbers.cc text/records.cc text/row.cc text/source.cc
          text/text_stream.cc
  USES tbe_config nlohmann_json::nlohmann_json PkgConfig::xxHash Threads::Threads
  HIDES ZLIB::ZLIB FastFloat::fast_float)

if(NOT TARGET tbe::arrow)
  return()
endif()

# The programs look for the module in this folder, relative to their own. Arrow lies beside it.
set(TBE_PARQUET_FOLDER ../lib/tbe CACHE STRING "From the programs' folder to the Parquet module")
add_library(tbe-parquet MODULE parquet/arrow/reader.cc parquet/arrow/writer.cc)
target_include_directories(tbe-parquet PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tbe-parquet PRIVATE tbe::arrow)
set_target_properties(tbe-parquet PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tbe)
add_dependencies(tbe_data tbe-parquet)
target_compile_definitions(tbe_data PRIVATE
  TBE_PARQUET_MODULE="$<TARGET_FILE_NAME:tbe-parquet>" TBE_PARQUET_FOLDER="${TBE_PARQUET_FOLDER}")
