# MOVED MODULE trainshed.cli.summary
from trainshed.cli.summary import *  # noqa
