tbe_library(tbe_config
  SOURCES changes.cc document.cc id_text.cc job.cc run_format.cc validate.cc version.cc write.cc
  USES tbe_base PkgConfig::xxHash
  HIDES tomlplusplus::tomlplusplus)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS TBE_VERSION="${PROJECT_VERSION}")
