# MOVED MODULE trainshed.runs.provenance
from trainshed.runs.provenance import *  # noqa
