# @package _global_
# Train and validate on one batch, in one process: the loss should fall toward zero.
epochs: 200
weight_decay: 0
early_stopping:
  patience: null
scheduler:
  patience: 20
trainer:
  overfit_batches: 1
launcher:
  in_process: true
mlflow:
  enabled: false
