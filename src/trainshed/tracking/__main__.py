"""The mirror's process. It reads from standard input which runs to copy."""

import os
import sys

from trainshed.runs.collector import collect_seldom
from trainshed.runs.lifeline import die_with_supervisor

if __name__ == "__main__":
    die_with_supervisor()  # before the imports, which take seconds
    collect_seldom()

    from trainshed.tracking.follow import follow

    follow(sys.stdin)
    os._exit(0)  # the user waits, and unloading MLflow takes most of a second
