# MOVED MODULE trainshed.workloads.fraud.verdict
from trainshed.workloads.fraud.verdict import *  # noqa
