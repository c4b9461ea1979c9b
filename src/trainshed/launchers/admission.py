# MOVED MODULE trainshed.supervisor.claim
from trainshed.supervisor.claim import *  # noqa
