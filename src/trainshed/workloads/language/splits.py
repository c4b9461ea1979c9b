# MOVED MODULE trainshed.workloads.language.shards
from trainshed.workloads.language.shards import *  # noqa
