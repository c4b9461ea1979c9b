# Keep the three best checkpoints, in logs/checkpoints. A run keeps its last and its best anyway.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: run://logs/checkpoints  # run:// is the run's folder
  filename: step-{step}
  auto_insert_metric_name: false
  monitor: auto  # follows monitor.metric
  mode: auto  # follows monitor.mode
  save_top_k: 3  # -1 keeps one for each validation
