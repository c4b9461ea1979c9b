# MOVED MODULE trainshed.config.paths
from trainshed.config.paths import *  # noqa
