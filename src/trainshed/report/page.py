"""report.html: one self-contained page, drawn from a run directory."""

import base64
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from trainshed.contract.result import Training
from trainshed.evaluation.results import StoredResult
from trainshed.files.atomic import write_atomically
from trainshed.report.charts import png
from trainshed.report.content import Line, Lines, Section, read_sections
from trainshed.report.text import comparison
from trainshed.runs.directory import RunDir
from trainshed.runs.metrics import History, read_rows
from trainshed.runs.provenance import Code, Provenance

OUTCOMES = {
    "better": "Evidence of an edge",
    "no_evidence": "No evidence of an edge",
    "worse": "Worse than a baseline",
    "too_short": "Too little test data",
    "unconfirmed": "An unconfirmed edge",  # only of the best of many runs
}
_ENDINGS = {
    "early_stopping": "Training stopped when validation no longer improved.",
    "epochs": "Training used all its epochs.",
    "max_steps": "Training ended at max_steps.",
    "callback": "A callback ended training.",
}
_MOST_POINTS = 200  # on a learning curve


class Page(NamedTuple):
    html: str
    plots: dict[str, bytes]  # the page's PNG images, by the name of their section


def render(run: RunDir, stored: Mapping[str, Any] | None) -> Page:
    """From the content of result.json. Without one, the page shows how training has gone so far."""
    result = StoredResult.of(stored or {})
    sections = learning_curves(run, result.training if result.model else None)
    sections += read_sections(run) if stored else []
    plots = {section.name: png(section.charts) for section in sections if section.charts}
    provenance, status = run.provenance(), run.status()
    html = template("page.html.jinja", run.path).render(
        name=status.name,
        status=status,
        result=result if stored else None,
        details=result.details,
        outcome=OUTCOMES.get(
            result.details.get("outcome", ""), "Verdict" if result.model else "Result"
        ),
        comparison=comparison(result),
        sections=sections,
        images={name: embedded(image) for name, image in plots.items()},
        warnings=provenance.data.warnings if provenance.data else [],
        facts=_facts(provenance),
        config=run.config_file.read_text(encoding="utf-8"),
    )
    return Page(html, plots)


def write_report(run: RunDir, stored: Mapping[str, Any]) -> None:
    page = render(run, stored)
    for name, image in page.plots.items():
        write_atomically(run.plots / f"{name}.png", image)
    write_atomically(run.report, page.html)


def embedded(image: bytes) -> Markup:
    return Markup(base64.b64encode(image).decode())


def template(name: str, folder: Path) -> jinja2.Template:
    """An error may quote the page's own `folder`, which can be moved, so a dot stands for it."""
    own_path = re.compile(re.escape(str(folder.absolute())) + r"(?![\w-])")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: own_path.sub(".", value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)


def _facts(provenance: Provenance) -> dict[str, str]:
    facts = {}
    if data := provenance.data:
        facts["Data"] = ", ".join(
            f"{name.replace('_', ' ')} {f'{value:,}' if isinstance(value, int) else value}"
            for name, value in data.summary.items()
        )
        facts["Fingerprint"] = data.fingerprint
    if provenance.attempts:
        last = provenance.attempts[-1]
        facts["Commit"] = "; ".join(map(_commit, last.all_code))
        facts["Packages"] = ", ".join(f"{name} {each}" for name, each in last.packages.items())
    for number, attempt in list(enumerate(provenance.attempts, 1))[-5:]:
        keys = ("requested", "actual", "devices", "threads", "precision", "batch_size")
        used = (f"{k.replace('_', ' ')} {v}" for k, v in attempt.hardware.items() if k in keys)
        facts[f"Attempt {number}"] = f"{attempt.started:%Y-%m-%d %H:%M %Z}: {', '.join(used)}"
    return facts


def _commit(code: Code) -> str:
    if not (code.commit or code.repository):
        return "not in git"
    name = f" of {Path(code.repository).name}" if code.repository else ""
    changed = ", with uncommitted changes (in provenance.json)" if code.has_changes else ""
    return f"{code.commit or 'none yet'}{name}{changed}"


def learning_curves(run: RunDir, training: Training | None) -> list[Section]:
    """A run that logged no loss has no section."""
    logged = _logged(run)
    by_epoch = logged["train/epoch_loss"]
    train = by_epoch if len(by_epoch) >= 4 else _averaged(logged["train/loss"])
    best = training.best_step if training else None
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


def _logged(run: RunDir) -> dict[str, dict[int, float]]:
    """Each metric by step, without the result's row: it repeats the best validation at the end."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for name, points in History(row for row, _ in read_rows(run.metrics)).curves.items():
        curves[name] = {step: each.value for step, each in points.items() if not each.is_result}
    return curves


def _averaged(curve: dict[int, float]) -> dict[int, float]:
    points, size = list(curve.items()), len(curve) // _MOST_POINTS + 1
    blocks = (points[start : start + size] for start in range(0, len(points), size))
    return {block[-1][0]: fmean(value for _, value in block) for block in blocks}


def _ending(training: Training) -> str:
    text = (
        f"{_ENDINGS.get(training.ended_by, '')} The dashed line marks the weights that were kept: "
        f"step {training.best_step:,}, in epoch {training.best_epoch} of {training.epochs}."
    )
    if training.best_step == training.steps:
        text += " That was the last step, so more training may help."
    return text
