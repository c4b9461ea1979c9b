"""`python -m trainshed.worker.packing RUN_DIR`: prepare data that travels better when prepared.

A source with `pack(cache)` returns one flat folder that `data.path` can name on any machine. The
folder is printed after `PACKED`; for any other source, nothing is.
"""

import json
import sys
from pathlib import Path

from trainshed.runs.directory import RunDir
from trainshed.runs.events import emit_to_output
from trainshed.runs.lifeline import die_with_supervisor
from trainshed.runs.outputs import cache_folder
from trainshed.worker.checks import load_parts
from trainshed.worker.outcome import outcome_of

PACKED = "packed: "


def pack(run: RunDir) -> None:
    only_data = run.config().model_copy(update={"model": None, "trainer": {}, "callbacks": {}})
    if packer := getattr(load_parts(only_data).source, "pack", None):
        print(PACKED + json.dumps(str(packer(cache_folder()))), flush=True)


if __name__ == "__main__":
    die_with_supervisor()
    sys.exit(outcome_of(lambda: pack(RunDir(Path(sys.argv[1]))), emit_to_output).exit_code)
