tbe_library(tbe_base
  SOURCES console.cc encoding.cc files.cc fork.cc library.cc network.cc output.cc processes.cc
          safetensors.cc signals.cc temporary.cc text.cc
  USES tbe_api fmt::fmt Threads::Threads
  HIDES nlohmann_json::nlohmann_json PkgConfig::utf8proc)
target_include_directories(tbe_base PUBLIC ${PROJECT_SOURCE_DIR})
