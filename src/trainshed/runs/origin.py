# MOVED MODULE trainshed.runs.recovery
from trainshed.runs.recovery import *  # noqa
