"""Whether the captioner does better with the right images than with shuffled ones.

Run from the repository's root: python -m scripts.bench.captions FOLDER [OVERRIDE...]

Each seed trains twice: on the data as it is, and with the training images dealt to the wrong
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
from trainshed.workloads.captioning.bleu import Matches, gain
from trainshed.workloads.captioning.caption_files import Columns
from trainshed.workloads.captioning.layouts import read_layout
from trainshed.workloads.captioning.words import words_of
from trainshed.workloads.captioning.workload import derangement

SEEDS, ORDERS = (0, 1), (1, 4)
SETTINGS = [
    "model=caption",
    "hardware.threads=1",
    "launcher.in_process=true",
    "mlflow.enabled=false",
]


def write_mismatched(folder, path):
    entries = read_layout(folder, None, Columns()).entries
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
    systems, perplexities = {}, {}

    def note(name, predictions, column, metrics):
        systems.setdefault(name, []).append(matches(predictions, column).counts)
        perplexities.setdefault(name, []).append(metrics.get("test/perplexity", np.nan))

    with tempfile.TemporaryDirectory() as scratch:
        write_mismatched(folder, table := Path(scratch, "mismatched.parquet"))
        for seed in SEEDS:
            common = [*words, f"seed={seed}"]
            result, right = train(Path(scratch, f"right-{seed}"), f"data.path={folder}", *common)
            note("right images", right, "caption", result["metrics"])
            for name, metrics in result["baselines"].items():
                note(name, right, name, metrics)
            data = [f"data.path={table}", f"data.images_path={folder}"]
            result, wrong = train(Path(scratch, f"wrong-{seed}"), *data, *common)
            assert wrong["image"].equals(right["image"])
            note("trained on shuffled images", wrong, "caption", result["metrics"])
    show(systems, perplexities, len(right))


def show(systems, perplexities, images):
    """The seeds' captions are pooled, and each image's are resampled together."""
    pooled = {name: Matches(np.concatenate(counts)) for name, counts in systems.items()}
    groups = np.tile(np.arange(images), len(SEEDS))
    print(f"\n{images} test images. In brackets, the right images' lead and its 95% interval.")
    for name, theirs in pooled.items():
        cells = [f"{name:27}"]
        for order in ORDERS:
            lead = gain(pooled["right images"], theirs, order, groups)
            cells.append(
                f"BLEU-{order} {theirs.bleu(order):4.1f} "
                f"({lead.mean:+.1f}, {lead.low:+.1f} to {lead.high:+.1f})"
            )
        each = perplexities[name]
        print(*cells, f"perplexity {min(each):.1f} to {max(each):.1f}", sep="  ")


if __name__ == "__main__":
    main(*sys.argv[1:])
