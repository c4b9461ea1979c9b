# MOVED MODULE trainshed.supervisor.attempt
from trainshed.supervisor.attempt import *  # noqa
