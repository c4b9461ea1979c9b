# MOVED MODULE trainshed.runs.processes
from trainshed.runs.processes import *  # noqa
