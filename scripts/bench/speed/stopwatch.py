"""How both sides are timed, inside the process that trains."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil
import torch

MIB = 1 << 20


class Stopwatch:
    """The mean rate over a window of steps. Call `begin` before training, `tick` after each step.

    The warm-up lasts `warmup_steps` and `warmup_seconds`; the window then lasts `seconds`, and on
    to a multiple of `period` steps, so that what is done every few steps has its true share.
    """

    def __init__(
        self,
        device: str,
        seconds: float,
        wall: bool = False,
        warmup_steps: int = 2,
        warmup_seconds: float = 0,
    ) -> None:
        self.on_card, self.seconds, self.period = device == "cuda", seconds, 1
        self.warmup_steps, self.warmup_seconds = warmup_steps, warmup_seconds
        self.clock = time.perf_counter if wall or self.on_card else time.process_time
        self.warm = self.done = False
        self.steps = self.samples = 0

    def begin(self) -> None:
        self.memory_before = self._memory_now()
        self.began = self.now()

    def tick(self, samples: int) -> bool:
        """Whether to stop."""
        self.steps, self.samples = self.steps + 1, self.samples + samples
        passed = self.clock() - self.began
        if not self.warm:
            if self.steps >= self.warmup_steps * self.period and passed >= self.warmup_seconds:
                self.warm, self.steps, self.samples, self.began = True, 0, 0, self.now()
        elif not self.done and passed >= self.seconds and self.steps % self.period == 0:
            self.done, self.rate = True, self.samples / (self.now() - self.began)
        return self.done

    def now(self) -> float:
        if self.on_card:
            torch.cuda.synchronize()
        return self.clock()

    def reading(self) -> dict[str, Any]:
        return {"value": self.rate, **self.memory()}

    def memory(self) -> dict[str, float]:
        peak = self._memory_peak()
        return {"peak_mib": peak / MIB, "growth_mib": (peak - self.memory_before) / MIB}

    def _memory_now(self) -> int:
        return torch.cuda.memory_allocated() if self.on_card else psutil.Process().memory_info().rss

    def _memory_peak(self) -> int:
        if self.on_card:
            return torch.cuda.max_memory_allocated()
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class Curve(Stopwatch):
    """Validation loss against training time, until `seconds` are spent or `target` is reached.

    The side sets `validate`. The clock stands still while that runs.
    """

    validate: Callable[[], float]

    def __init__(self, device: str, seconds: float, every: int, target: float = 0) -> None:
        super().__init__(device, seconds)
        self.every, self.target = every, target
        self.points: list[tuple[float, float]] = []

    def tick(self, samples: int) -> bool:
        self.samples += samples
        if not self.done and self.samples >= self.every * (len(self.points) + 1):
            spent = self.now() - self.began
            self.points.append((spent, loss := self.validate()))
            self.done = spent >= self.seconds or loss <= self.target
            self.began = self.now() - spent
        return self.done

    def reading(self) -> dict[str, Any]:
        seconds, loss = min(self.points, key=lambda point: point[1])
        return {"value": seconds, "loss": loss, "curve": self.points, **self.memory()}


def watch_for(timing: dict[str, Any]) -> Stopwatch:
    return Curve(**timing) if "every" in timing else Stopwatch(**timing)
