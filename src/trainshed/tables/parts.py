# MOVED MODULE trainshed.files.parts
from trainshed.files.parts import *  # noqa
