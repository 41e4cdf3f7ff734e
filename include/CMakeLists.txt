add_library(tbe_api INTERFACE)
target_include_directories(tbe_api INTERFACE .)
target_compile_features(tbe_api INTERFACE cxx_std_20)
