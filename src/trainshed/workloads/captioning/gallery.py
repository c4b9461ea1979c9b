# MOVED MODULE trainshed.workloads.captioning.results
from trainshed.workloads.captioning.results import *  # noqa
