# MOVED MODULE trainshed.workloads.forecasting.sections
from trainshed.workloads.forecasting.sections import *  # noqa
