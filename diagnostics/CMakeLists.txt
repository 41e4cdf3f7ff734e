tbe_library(tbe_diagnostics
  SOURCES bench/baseline.cc bench/bench.cc bench/checkpoints.cc bench/measure.cc
          bench/metrics_cost.cc bench/model.cc bench/optimizers.cc bench/reading.cc bench/report.cc
          bench/workload.cc selftest/checkpoint_check.cc selftest/draws.cc selftest/forked_ranks.cc
          selftest/job_check.cc selftest/key_reference.cc selftest/lost_peer_check.cc
          selftest/model_check.cc
          selftest/process_checks.cc selftest/reference.cc selftest/scenario.cc selftest/selftest.cc
          selftest/transfers.cc
  USES tbe_worker)
