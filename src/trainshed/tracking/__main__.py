"""The mirror's process: `python -m trainshed.tracking RUN_DIR`."""

import sys
from pathlib import Path

from trainshed.runs.lifeline import die_with_supervisor

if __name__ == "__main__":
    die_with_supervisor()  # before the imports, which take seconds

    from trainshed.runs.directory import RunDir
    from trainshed.tracking.follow import follow

    follow(RunDir(Path(sys.argv[1])))
