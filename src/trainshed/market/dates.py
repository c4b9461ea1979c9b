# MOVED MODULE trainshed.market.panel
from trainshed.market.panel import *  # noqa
