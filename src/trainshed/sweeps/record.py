from trainshed.runs.sweep_record import LEADERBOARD  # noqa  # MOVED
from trainshed.runs.sweep_record import REPORT  # noqa  # MOVED
from trainshed.runs.sweep_record import read_record  # noqa  # MOVED
from trainshed.runs.sweep_record import write_record  # noqa  # MOVED
from trainshed.runs.sweep_record import Record  # noqa  # MOVED
from trainshed.runs.sweep_record import Trial  # noqa  # MOVED
from trainshed.runs.outputs import find_sweep  # noqa  # MOVED
