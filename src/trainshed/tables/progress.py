# MOVED MODULE trainshed.tables.scan
from trainshed.tables.scan import *  # noqa
