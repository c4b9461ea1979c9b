"""The learning curves of any run, from metrics.jsonl."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from trainshed.report.content import Line, Lines, Section
from trainshed.runs.directory import RunDir
from trainshed.runs.metrics import History, read_rows

_MOST_POINTS = 200
_ENDINGS = {
    "early_stopping": "Training stopped when validation no longer improved.",
    "epochs": "Training used all its epochs.",
    "max_steps": "Training ended at max_steps.",
    "callback": "A callback ended training.",
}

Curve = dict[int, float]  # by step


def learning_curves(run: RunDir, training: dict[str, Any] | None) -> list[Section]:
    """`training` is that part of the result. A run that logged no loss has no section."""
    logged = _logged(run)
    by_epoch = logged["train/epoch_loss"]
    train = by_epoch if len(by_epoch) >= 4 else _averaged(logged["train/loss"])
    best = training["best_step"] if training else None
    charts = [
        Lines(
            title=title,
            x=list(curve),
            x_label="step",
            lines=[Line(label="loss", y=list(curve.values()), role="model")],
            mark=best,
        )
        for title, curve in (("Training loss", train), ("Validation loss", logged["val/loss"]))
        if curve
    ]
    text = _ending(training) if training else ""
    section = Section(name="learning_curves", title="Learning curves", text=text, charts=charts)
    return [section] if charts else []


def _logged(run: RunDir) -> dict[str, Curve]:
    """A result's row repeats the best validation at the last step, so it is left out."""
    curves: dict[str, Curve] = defaultdict(dict)
    for name, points in History(row for row, _ in read_rows(run.metrics)).curves.items():
        curves[name] = {step: each.value for step, each in points.items() if not each.is_result}
    return curves


def _averaged(curve: Curve) -> Curve:
    points, size = list(curve.items()), len(curve) // _MOST_POINTS + 1
    blocks = (points[start : start + size] for start in range(0, len(points), size))
    return {block[-1][0]: fmean(value for _, value in block) for block in blocks}


def _ending(training: dict[str, Any]) -> str:
    text = _ENDINGS.get(training["ended_by"], "") + (
        " The dashed line marks the weights that were kept: step {best_step:,}, "
        "in epoch {best_epoch} of {epochs}."
    ).format(**training)
    if training["best_step"] == training["steps"]:
        text += " That was the last step, so more training may help."
    return text
