# MOVED MODULE trainshed.supervisor.console
from trainshed.supervisor.console import *  # noqa
