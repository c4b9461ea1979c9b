"""Holds a run on other machines at a step, so that a test can act there."""

import time
from pathlib import Path

from lightning.pytorch import Callback


class Gate(Callback):
    """The head waits at the step that the file `gate` in its home folder names, if there is one."""

    def on_train_batch_start(self, trainer, task, *_):
        while trainer.is_global_zero and not task.job.stop.signum and task.state.step >= _limit():
            time.sleep(0.1)


def _limit():
    try:
        return int((Path.home() / "gate").read_text() or 0)
    except FileNotFoundError:
        return float("inf")
