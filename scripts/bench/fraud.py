"""Time, memory and scores of gnn_xgboost on a file, and whether `predict` repeats its test split.

Run from the repository's root: python -m scripts.bench.fraud FILE [KEY=VALUE...]
FILE may be `rings`, for generated fraud rings that only two hops reveal.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from trainshed.workloads.fraud.sample import sample_frame


def measured(folder, verb, *words):
    """The peak is that of the largest process."""
    start, env = time.monotonic(), os.environ | {"TRAINSHED_OUTPUTS": str(folder)}
    process = subprocess.Popen([sys.executable, "-m", "trainshed", verb, *words], env=env)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{verb} failed")
    print(
        f"{verb}: {time.monotonic() - start:.0f} s, {used.ru_utime + used.ru_stime:.0f} CPU s, "
        f"peak {used.ru_maxrss / 2**20:.2f} GB",
        flush=True,
    )


def score_again(folder, run, path):
    """Only the test split's rows are given, and without labels."""
    tested = pl.read_parquet(run / "predictions.parquet")
    label = json.loads((run / "model/model.json").read_text())["details"]["columns"]["label"]
    pl.read_parquet(path)[tested["row"]].drop(label).write_parquet(folder / "new.parquet")
    measured(folder, "predict", run, folder / "new.parquet", "--out", folder / "scores.parquet")
    gap = (pl.read_parquet(folder / "scores.parquet")["score"] - tested["score"]).abs().max()
    print(f"{len(tested):,} scores differ from the test split's by at most {gap}")


def main(path, *words):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if path == "rings":
            sample_frame(seed=1, rings_only=True).write_parquet(path := folder / "rings.parquet")
        given = dict(word.split("=", 1) for word in words)
        run = Path(given.get("run_dir", folder / "run"))
        measured(
            folder, "train", "model=gnn_xgboost", f"data.path={path}", f"run_dir={run}", *words
        )
        if str(path).endswith(".parquet"):
            score_again(folder, run, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
