# MOVED MODULE trainshed.files.find
from trainshed.files.find import *  # noqa
