# MOVED MODULE trainshed.workloads.forecasting.results
from trainshed.workloads.forecasting.results import *  # noqa
