# MOVED MODULE trainshed.distributed.traffic
from trainshed.distributed.traffic import *  # noqa
