# MOVED MODULE trainshed.files.cache
from trainshed.files.cache import *  # noqa
