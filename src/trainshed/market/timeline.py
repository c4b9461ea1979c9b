from trainshed.tables.arrays import Floats  # noqa  # MOVED
from trainshed.tables.arrays import Ints  # noqa  # MOVED
from trainshed.tables.arrays import Mask  # noqa  # MOVED

from trainshed.tables.timeline import DAY  # noqa  # MOVED
from trainshed.tables.timeline import HOUR  # noqa  # MOVED
from trainshed.tables.timeline import MINUTE  # noqa  # MOVED
from trainshed.tables.timeline import Timeline  # noqa  # MOVED
from trainshed.tables.timeline import stamps  # noqa  # MOVED
