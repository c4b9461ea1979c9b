"""Run the sides of a case, each in a fresh process, and let them take turns.

A shared machine's speed drifts by tens of per cent within seconds. Short turns give every side the
same share of that, and a side that waits uses no CPU.
"""

import json
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Reading = dict[str, Any]
TURN_SECONDS = 0.4


class SideFailed(Exception):
    pass


@dataclass(frozen=True)
class Side:
    command: Sequence[str]
    folder: Path  # its own, inside the one that it runs in
    env: Mapping[str, str]

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def failure(self) -> SideFailed:
        return SideFailed("\n".join(["A process ended too soon:", *self.log.splitlines()[-25:]]))

    @contextmanager
    def started(self) -> Iterator[subprocess.Popen[bytes]]:
        """The process is over when the block is, so the next one has the machine to itself."""
        with (self.folder / "log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(
                self.command, cwd=self.folder.parent, env=self.env, **streams
            )
            try:
                yield process
            finally:
                process.terminate()
                process.wait()

    def answer(self, process: subprocess.Popen[bytes]) -> Reading:
        process.wait()
        if not (path := self.folder / "answer.json").exists():
            raise self.failure()
        return json.loads(path.read_text())

    def alone(self) -> Reading:
        with self.started() as process:
            return self.answer(process)


class Runner:
    """A side that has warmed up, and waits for its turn."""

    def __init__(self, side: Side, stack: ExitStack) -> None:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(side.folder / "referee"))
        listener.listen()
        listener.settimeout(0.2)
        self.side, self._process = side, stack.enter_context(side.started())
        self._line = stack.enter_context(self._connection(listener))
        self.spent = self._receive()

    def take_turn(self) -> None:
        self._line.send(True)
        self.spent = self._receive()

    def finish(self) -> Reading:
        self._line.send(False)
        return self.side.answer(self._process)

    def _connection(self, listener: socket.socket) -> Connection:
        while self._process.poll() is None:
            with suppress(TimeoutError):
                return Connection(listener.accept()[0].detach())
        raise self.side.failure()

    def _receive(self) -> float:
        try:
            return self._line.recv()
        except EOFError:
            self._process.wait()
            raise self.side.failure() from None


def in_turns(sides: Sequence[Side], seconds: float) -> list[Reading]:
    """The side that has run least goes next, until each has had its time."""
    with ExitStack() as stack:
        runners = [Runner(side, stack) for side in sides]
        while (behind := min(runners, key=lambda runner: runner.spent)).spent < seconds:
            behind.take_turn()
        return [runner.finish() for runner in runners]
