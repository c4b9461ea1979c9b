# MOVED MODULE trainshed.workloads.trading.environment
from trainshed.workloads.trading.environment import *  # noqa
