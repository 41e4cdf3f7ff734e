tbe_library(tbe_job
  SOURCES control/client.cc control/coordinator.cc control/heartbeat.cc control/run_files.cc
          control/watchdog.cc control/wire.cc evaluation.cc file_list.cc group_scores.cc
          inherited_files.cc journal.cc ledger.cc plan.cc run_folder.cc
          saved_run.cc scores.cc takeover.cc
  USES tbe_data tbe_dense_shapes tbe_runtime nlohmann_json::nlohmann_json
  HIDES Boost::boost)
