# @package _global_
# A few steps through the whole pipeline, in one process, so that breakpoint() works.
max_steps: 5
trainer:
  limit_val_batches: 2
  log_every_n_steps: 1
launcher:
  in_process: true
mlflow:
  enabled: false
