# Also write the metrics for TensorBoard, to logs/tensorboard in the run's folder.
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  default_hp_metric: false
