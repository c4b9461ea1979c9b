# MOVED MODULE trainshed.report.text
from trainshed.report.text import *  # noqa
