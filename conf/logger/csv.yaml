# Also write the metrics to logs/csv/metrics.csv in the run's folder.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
