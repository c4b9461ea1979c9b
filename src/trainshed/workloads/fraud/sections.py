# MOVED MODULE trainshed.workloads.fraud.results
from trainshed.workloads.fraud.results import *  # noqa
