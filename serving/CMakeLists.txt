tbe_library(tbe_serving
  SOURCES request.cc scorer.cc served_model.cc served_table.cc
  USES tbe_dense_inference tbe_job)

target_sources(tbe_shared PRIVATE c_api.cc predictor.cc)
target_link_libraries(tbe_shared PRIVATE tbe_serving)
