# MOVED MODULE trainshed.hardware.profiles
from trainshed.hardware.profiles import *  # noqa
