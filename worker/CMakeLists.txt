tbe_library(tbe_worker
  SOURCES binding.cc checkpointer.cc early_stopping.cc feed.cc follower.cc health.cc input.cc model.cc
          predict.cc progress.cc reporter.cc resuming.cc run.cc run_metrics.cc running_scores.cc
          score_file.cc start_up.cc steering.cc
          supervision.cc taking_over.cc tracer.cc train.cc
  USES tbe_dense tbe_job)
