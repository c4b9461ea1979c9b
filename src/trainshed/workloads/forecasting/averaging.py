from trainshed.workloads.forecasting.task import Average  # noqa  # MOVED
