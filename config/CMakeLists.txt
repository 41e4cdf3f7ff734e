tbe_library(tbe_config
  SOURCES changes.cc document.cc job.cc text.cc validate.cc version.cc write.cc
  USES tbe_api fmt::fmt
  HIDES tomlplusplus::tomlplusplus)
tbe_compile_apart(validate.cc)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS TBE_VERSION="${PROJECT_VERSION}")
target_include_directories(tbe_config PUBLIC ${PROJECT_SOURCE_DIR})
