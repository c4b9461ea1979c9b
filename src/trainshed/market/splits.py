# MOVED MODULE trainshed.tables.splits
from trainshed.tables.splits import *  # noqa
