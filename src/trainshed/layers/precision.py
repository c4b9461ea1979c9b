# MOVED MODULE trainshed.layers.horizon
from trainshed.layers.horizon import *  # noqa
