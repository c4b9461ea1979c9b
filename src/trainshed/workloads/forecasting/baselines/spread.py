# MOVED MODULE trainshed.workloads.forecasting.baselines.common
from trainshed.workloads.forecasting.baselines.common import *  # noqa
