tbe_library(tbe_worker
  SOURCES binding.cc feed.cc file_list.cc health.cc journal.cc model.cc predict.cc program.cc
          progress.cc resuming.cc run.cc run_folder.cc run_metrics.cc saved_run.cc saving.cc
          score_file.cc scores.cc start_up.cc steering.cc supervision.cc tracer.cc train.cc
          bench/baseline.cc bench/bench.cc bench/checkpoints.cc bench/metrics_cost.cc
          bench/measure.cc bench/model.cc bench/optimizers.cc bench/reading.cc
          bench/report.cc bench/workload.cc selftest/checkpoint_check.cc selftest/draws.cc
          selftest/forked_ranks.cc selftest/job_check.cc selftest/lost_peer_check.cc
          selftest/model_check.cc selftest/process_checks.cc selftest/reference.cc selftest/scenario.cc
          selftest/selftest.cc selftest/transfers.cc
  USES tbe_control tbe_data tbe_dense)

# The tests link it with their emulator too.
add_library(tbe_worker_main OBJECT bench/arguments.cc command.cc main.cc)
target_link_libraries(tbe_worker_main PUBLIC tbe_worker PRIVATE CLI11::CLI11)

add_library(tbe_one_blas_thread OBJECT one_blas_thread.cc)

add_executable(tbe-worker)
target_link_libraries(tbe-worker PRIVATE tbe_worker_main tbe_one_blas_thread)
