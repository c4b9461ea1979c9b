"""Starts quick.py. With `launcher.host`, it poses as a pool whose host `down` refuses."""

import sys
import threading
from pathlib import Path

from trainshed.errors import RunError
from trainshed.hardware.probe import probe
from trainshed.launchers.local import Local
from trainshed.launchers.plan import Place


class Quick(Local):
    class Config(Local.Config):
        host: str | list[str] | None = None
        real: tuple[str, ...] = ()  # the names of trials that get the real worker

    def check_command(self, configs, default):
        """That process would import torch. The fixture `checked_here` does its work."""

    def places(self, config):
        hosts = self.config.host or [None]
        return [Place(config.launcher.model_copy(update={"host": h}), probe()) for h in hosts]

    def plan(self, config, run):
        if self.config.host == "down" and threading.current_thread() != threading.main_thread():
            raise RunError("down does not answer.")
        if config.run_name in self.config.real:
            return super().plan(config, run)
        command = [sys.executable, str(Path(__file__).with_name("quick.py")), str(run.path)]
        return super().plan(config, run).model_copy(update={"command": command})
