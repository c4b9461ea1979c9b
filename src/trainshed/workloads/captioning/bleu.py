# MOVED MODULE trainshed.workloads.captioning.verdict
from trainshed.workloads.captioning.verdict import *  # noqa
