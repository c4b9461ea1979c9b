"""Whether the captioner does better with the right images than with shuffled ones.

Run from the repository's root: python -m scripts.bench.captions FOLDER [OVERRIDE...]

It trains twice: on the data as it is, and with the training images dealt to the wrong
captions. Both are tested on the right images, and the first on shuffled ones too.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import trainshed
from trainshed.workloads.captioning.caption_files import CaptionReader
from trainshed.workloads.captioning.dataset import words_of
from trainshed.workloads.captioning.layouts import read_layout
from trainshed.workloads.captioning.results import derangement
from trainshed.workloads.captioning.verdict import Matches, gain

ORDERS = (1, 4)
SETTINGS = [
    "model=caption",
    "hardware.threads=1",
    "launcher.in_process=true",
    "mlflow.enabled=false",
]


def write_mismatched(folder, path):
    entries = read_layout(folder, None, CaptionReader()).entries
    train = [entry for entry in entries if entry.split == "train"]
    assert train, "this needs data with splits of its own"
    dealt = [train[other].captions for other in derangement(len(train))]
    for entry, captions in zip(train, dealt, strict=True):
        entry.captions = captions
    rows = [(entry.picture.name, entry.captions, entry.split) for entry in entries]
    pl.DataFrame(rows, ["image", "captions", "split"], orient="row").write_parquet(path)


def train(run_dir, *words):
    began = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        run = trainshed.train(*SETTINGS, *words, run_dir=str(run_dir))
    print(f"{run_dir.name}, {time.process_time() - began:.0f} CPU s: {run.result['verdict']}")
    return run.result, pl.read_parquet(run_dir / "predictions.parquet")


def matches(predictions, column):
    references = [list(map(words_of, each)) for each in predictions["references"]]
    return Matches.of(list(map(words_of, predictions[column])), references)


def main(folder, *words):
    with tempfile.TemporaryDirectory() as scratch:
        write_mismatched(folder, table := Path(scratch, "mismatched.parquet"))
        result, right = train(Path(scratch, "right"), f"data.path={folder}", *words)
        data = [f"data.path={table}", f"data.images_path={folder}"]
        control, wrong = train(Path(scratch, "wrong"), *data, *words)
    assert wrong["references"].equals(right["references"]), "the test images differ"
    ours = matches(right, "caption")
    print(f"\n{len(right)} test images. In brackets, the right images' lead and its 95% interval.")
    show("right images", ours, ours, result["metrics"])
    for name, metrics in result["baselines"].items():
        show(name, ours, matches(right, name), metrics)
    show("trained on shuffled images", ours, matches(wrong, "caption"), control["metrics"])


def show(name, ours, theirs, metrics):
    cells = [f"{name:26}"]
    for order in ORDERS:
        lead = gain(ours, theirs, order, np.arange(len(ours.counts)))
        interval = f"{lead.mean:+.1f}, {lead.low:+.1f} to {lead.high:+.1f}"
        cells.append(f"BLEU-{order} {theirs.bleu(order):4.1f} ({interval})")
    if perplexity := metrics.get("test/perplexity"):
        cells.append(f"perplexity {perplexity:.1f}")
    print(*cells, sep="  ")


if __name__ == "__main__":
    main(*sys.argv[1:])
