# MOVED MODULE trainshed.launchers.dry_run
from trainshed.launchers.dry_run import *  # noqa
