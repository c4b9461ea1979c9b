"""A sweep with `detach=true`: the command checks and stores it, and this process runs it."""

import os
import subprocess
import sys
from pathlib import Path

from trainshed.launchers.local import PYTHON
from trainshed.runs.status import Lock
from trainshed.runs.sweep_record import read_record
from trainshed.sweeps.agenda import read_agenda
from trainshed.sweeps.checks import find_work
from trainshed.sweeps.run import mirror_for, run_sweep
from trainshed.sweeps.sweep import Sweep

LOG_FILE = "sweep.log"


def detach(folder: Path, lock: Lock) -> None:
    """The lock is inherited, so that no other command finds the folder free in between."""
    with (folder / LOG_FILE).open("ab") as log:
        subprocess.run(
            [*PYTHON, "-m", "trainshed.sweeps.detached", str(folder), str(lock.descriptor)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.descriptor],
            start_new_session=True,
            check=True,
        )


def main(folder: Path, descriptor: int) -> int:
    if os.fork():  # the command waits for the parent alone
        return 0
    with Lock(descriptor):
        record, agenda = read_record(folder), read_agenda(folder)
        assert agenda
        sweep = Sweep(folder, record, agenda, record)
        with mirror_for(sweep) as mirror:
            return run_sweep(sweep, find_work(sweep, sweep.examples()), mirror)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
