# MOVED MODULE trainshed.runs.status
from trainshed.runs.status import *  # noqa
