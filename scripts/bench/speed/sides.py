"""Start one side of a case in a fresh process, and collect its reading."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainshed.hardware.choice import ALLOCATOR

Reading = dict[str, Any]
PYTHON = [sys.executable, "-P"]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
OFFLINE = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "RAY_USAGE_STATS_ENABLED": "0"}
SEARCH_SECONDS = 0.7  # for each setting that is tried


class SideFailed(Exception):
    pass


@dataclass
class Bench:
    folder: Path  # for the data, the runs and the MLflow store
    device: str
    seconds: float
    overrides: Sequence[str]  # the user's, for our side
    _fastest: dict[str, Reading] = field(default_factory=dict)

    def ours(self, words: Sequence[str], inputs: int, **timing: Any) -> Reading:
        """A whole `trainshed train`, which a callback times and stops."""
        request, answer = self._request(inputs=inputs, timing=self._timing(timing))
        timed = [
            "callbacks.timing._target_=speed.callback.Timing",
            f"callbacks.timing.request='{request}'",
            f"python_path=['{Path(__file__).parents[1]}']",
        ]
        return self._answer(self._train([*words, *timed]), answer)

    def peer(
        self, name: str, trial: dict[str, Any], settings: Reading | None = None, **timing: Any
    ) -> Reading:
        trial = {"folder": str(self.folder), "device": self.device} | trial
        request, answer = self._request(
            peer=name, trial=trial, settings=settings or {}, timing=self._timing(timing)
        )
        return self._answer([*PYTHON, "-m", "speed.peer", str(request)], answer)

    def fastest(self, name: str, trial: dict[str, Any]) -> Reading:
        """The peer's best settings. The search has its own process, and so its own peak memory."""
        if (key := f"{name} {trial}") not in self._fastest:
            searching, seconds = trial | {"searching": True}, min(SEARCH_SECONDS, self.seconds)
            self._fastest[key] = self.peer(name, searching, seconds=seconds, warmup_steps=1)
        return self._fastest[key]

    def seconds_to_first_step(self) -> float:
        """Of the plain command. Its first row of metrics is written as that step ends."""
        run = Path(tempfile.mkdtemp(dir=self.folder), "run")
        metrics, began = run / "metrics.jsonl", time.perf_counter()
        with self._started(self._train([f"run_dir='{run}'"])) as process:
            while not (metrics.exists() and "train/loss" in metrics.read_text()):
                if process.poll() is not None:
                    raise self._failure(process)
                time.sleep(0.01)
            return time.perf_counter() - began

    def seconds_to_import(self, module: str) -> float:
        """Without the time that Python takes to exit, as on our side."""
        began = time.time()
        command = [*PYTHON, "-c", f"import {module}, time; print(time.time())"]
        with self._started(command) as process:
            if process.wait():
                raise self._failure(process)
        return float(self._log.read_text().split()[-1]) - began

    def _train(self, words: Sequence[str]) -> list[str]:
        where = ["hardware=cpu"] if self.device == "cpu" else ["hardware.strict=true"]
        fixed = ["launcher=local", *where, "hardware.threads=1", "hardware.precision=32-true"]
        return [*PYTHON, "-m", "trainshed", "train", *fixed, *words, *self.overrides]

    def _timing(self, timing: dict[str, Any]) -> dict[str, Any]:
        return {"device": self.device, "seconds": self.seconds} | timing

    def _request(self, **content: Any) -> tuple[Path, Path]:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        request, answer = folder / "request.json", folder / "answer.json"
        request.write_text(json.dumps(content | {"answer": str(answer)}))
        return request, answer

    def _answer(self, command: list[str], answer: Path) -> Reading:
        with self._started(command) as process:
            process.wait()
        if not answer.exists():
            raise self._failure(process)
        return json.loads(answer.read_text())

    @property
    def _log(self) -> Path:
        return self.folder / "side.log"

    def _failure(self, process: subprocess.Popen[bytes]) -> SideFailed:
        ending = "\n".join(self._log.read_text(errors="replace").splitlines()[-25:])
        return SideFailed(f"A process ended with code {process.returncode} too soon:\n{ending}")

    @contextmanager
    def _started(self, command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
        """The process is over when the block is, so the next one has the machine to itself."""
        env = ALLOCATOR | dict(os.environ) | ONE_THREAD | OFFLINE
        env["TRAINSHED_OUTPUTS"] = str(self.folder / "outputs")
        env.pop("MLFLOW_TRACKING_URI", None)
        with self._log.open("w") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            try:
                yield process
            finally:
                process.terminate()
                process.wait()
