# MOVED MODULE trainshed.market.reading.spikes
from trainshed.market.reading.spikes import *  # noqa
