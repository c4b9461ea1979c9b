"""A user's own code. It imports nothing of trainshed, so every release can run it."""

import signal
from pathlib import Path

import polars as pl
from lightning.pytorch import Callback


def momentum(bars, window):
    return pl.col("close").log().diff(window)


class Countdown(Callback):
    """Ends training after as many batches as the file `stop` or `crash` says, if there is one."""

    def on_train_batch_end(self, *_):
        if _is_due(Path("stop")):
            signal.raise_signal(signal.SIGTERM)
        if _is_due(Path("crash")):
            raise ZeroDivisionError("planted")


def _is_due(file):
    if not file.exists():
        return False
    left = int(file.read_text()) - 1
    file.write_text(str(left)) if left else file.unlink()
    return not left
