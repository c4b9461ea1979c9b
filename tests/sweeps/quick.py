"""A launcher whose worker needs no torch, so that a test can afford dozens of real processes.

Its loss is least at lr=1e-3. A file named in HOLD keeps the trials that it lists, by a part of
their name, as `bad` or as `late` (after the sixth), waiting in their third epoch.
"""

import json
import math
import os
import sys
import time
from pathlib import Path

from trainshed.files.atomic import write_json
from trainshed.runs import events
from trainshed.runs.directory import RunDir
from trainshed.runs.metrics import append_row
from trainshed.runs.processes import die_with_supervisor

HOLD = "QUICK_HOLD"
QUICK = ["launcher=local", "launcher._target_=tests.sweeps.quick_launcher.Quick"]


def is_held(words, name):
    file = Path(os.environ.get(HOLD, "/nonexistent"))
    return file.exists() and any(w in name or w in words for w in file.read_text().split())


def is_late(run):
    record = run.path.parent / "sweep.json"
    trials = json.loads(record.read_text())["trials"] if record.exists() else []
    return run.path.name in [trial["folder"] for trial in trials[6:]]


def work(run):
    config, attempt = run.config(), run.status().attempt
    floor = (math.log10(config.lr) + 3) ** 2
    kinds = ["bad"] * (floor > 4) + ["late"] * is_late(run)
    deadline = time.monotonic() + 240
    for epoch in range(1, config.epochs + 1):
        events.emit_to_output(events.Progress(epoch, config.epochs, epoch, config.epochs, 0, 0))
        append_row(run.metrics, attempt, epoch, {"val/loss": floor + 1 / epoch})
        events.emit_to_output(events.Checkpointed(epoch))
        while epoch == 3 and is_held(kinds, config.run_name):
            assert time.monotonic() < deadline, "nobody came"
            time.sleep(0.05)
    loss = floor + 1 / config.epochs
    steps = dict.fromkeys(["steps", "epochs", "best_step", "best_epoch"], config.epochs)
    result = {"format": 1, "model": "toy", "objective": loss, "baselines": {}, "verdict": "A toy."}
    result["metrics"] = {"val/loss": loss, "test/mse": -loss}  # which would steer the other way
    write_json(run.result_file, result | {"training": steps | {"ended_by": "epochs"}})
    events.emit_to_output(events.Ended("finished", 0))


if __name__ == "__main__":
    die_with_supervisor()
    work(RunDir(Path(sys.argv[1])))
