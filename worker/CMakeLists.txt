tbe_library(tbe_worker
  SOURCES binding.cc feed.cc health.cc model.cc predict.cc progress.cc resuming.cc run.cc
          run_metrics.cc saving.cc score_file.cc start_up.cc steering.cc supervision.cc tracer.cc
          train.cc
  USES tbe_dense tbe_job)
