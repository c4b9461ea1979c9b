# MOVED MODULE trainshed.tables.time_columns
from trainshed.tables.time_columns import *  # noqa
