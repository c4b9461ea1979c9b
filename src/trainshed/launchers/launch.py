from trainshed.launchers.submit import submit as launch  # noqa  # MOVED
from trainshed.launchers.dry_run import dry_run  # noqa  # MOVED
from trainshed.supervisor.checks import data_so_far  # noqa  # MOVED
