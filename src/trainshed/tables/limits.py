# MOVED MODULE trainshed.files.limits
from trainshed.files.limits import *  # noqa
