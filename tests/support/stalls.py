"""Ways to hang, and ways to be slow without hanging."""

import os
import signal
import time
from pathlib import Path

from lightning.pytorch import Callback

from trainshed.config.overrides import write
from trainshed.runs.nodes import this_node


def sleep_for_ever():
    time.sleep(9999)


def spin_for_ever():
    while True:
        pass


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


class Stall(Callback):
    """One rank, or one node, hangs at a step. With `flag`, only while that file does not exist."""

    def __init__(self, step, how="sleep_for_ever", flag=None, rank=0, node=None):
        self.step, self.how, self.flag, self.rank, self.node = step, how, flag, rank, node

    def on_train_batch_end(self, trainer, task, *_):
        is_mine = this_node().name == self.node if self.node else trainer.global_rank == self.rank
        flag = self.flag and Path(self.flag).expanduser()
        if task.state.step == self.step and is_mine and not (flag and flag.exists()):
            if flag:
                flag.write_text(str(os.getpid()))
            globals()[self.how]()


def stall(**settings):
    words = ["callbacks.stall._target_=tests.support.stalls.Stall", "launcher.stall_timeout=4"]
    return words + [f"callbacks.stall.{key}={write(value)}" for key, value in settings.items()]
