from trainshed.tables.arrays import Floats  # noqa  # MOVED
from trainshed.tables.arrays import Ints  # noqa  # MOVED
