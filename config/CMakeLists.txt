tbe_library(tbe_config
  SOURCES document.cc job.cc text.cc validate.cc write.cc
  USES tbe_api fmt::fmt
  HIDES tomlplusplus::tomlplusplus)
target_include_directories(tbe_config PUBLIC ${PROJECT_SOURCE_DIR})
