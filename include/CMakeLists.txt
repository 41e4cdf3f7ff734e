add_library(tbe_api INTERFACE)
target_include_directories(tbe_api INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(tbe_api INTERFACE cxx_std_20)
set_target_properties(tbe_api PROPERTIES EXPORT_NAME headers)
