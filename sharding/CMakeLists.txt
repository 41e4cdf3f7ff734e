tbe_library(tbe_sharding
  SOURCES cost.cc describe.cc options.cc plan.cc planner.cc refusal.cc speeds.cc storage.cc
  USES tbe_optim
  HIDES nlohmann_json::nlohmann_json)
