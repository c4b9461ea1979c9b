# MOVED MODULE trainshed.supervisor.record
from trainshed.supervisor.record import *  # noqa
