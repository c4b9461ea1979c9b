# Log the learning rate of each parameter group as often as the loss.
learning_rate_monitor:
  _target_: lightning.pytorch.callbacks.LearningRateMonitor
  logging_interval: step  # or epoch
