# MOVED MODULE trainshed.workloads.language.results
from trainshed.workloads.language.results import *  # noqa
