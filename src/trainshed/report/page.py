"""report.html: one self-contained page, drawn from a run directory."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import yaml
from markupsafe import Markup

from trainshed.config.schema import is_module
from trainshed.evaluation.results import StoredResult
from trainshed.files.atomic import write_atomically
from trainshed.report.charts import png
from trainshed.report.content import Section, read_sections
from trainshed.report.curves import learning_curves, module_curves
from trainshed.report.text import comparison
from trainshed.runs.directory import RunDir
from trainshed.runs.provenance import Code, Provenance

OUTCOMES = {
    "better": "Evidence of an edge",
    "no_evidence": "No evidence of an edge",
    "worse": "Worse than a baseline",
    "too_short": "Too little test data",
    "unconfirmed": "An unconfirmed edge",  # only of the best of many runs
}


class Page(NamedTuple):
    html: str
    plots: dict[str, bytes]  # the page's PNG images, by the name of their section


def render(run: RunDir, stored: Mapping[str, Any] | None) -> Page:
    """From the content of result.json. Without one, the page shows how training has gone so far."""
    result = StoredResult.of(stored or {})
    config = run.config_file.read_text(encoding="utf-8")
    tree = yaml.safe_load(config)
    sections = _curves(run, result, tree)
    sections += read_sections(run) if stored else []
    plots = {section.name: _plot(run, section) for section in sections if section.charts}
    provenance, status = run.provenance(), run.status()
    html = template("page.html.jinja", run.path).render(
        name=status.name,
        status=status,
        result=result if stored else None,
        details=result.details,
        outcome=OUTCOMES.get(
            result.details.get("outcome", ""),
            "Verdict" if result.model and not result.as_logged else "Result",
        ),
        is_module=is_module(tree.get("model")),
        comparison=comparison(result),
        sections=sections,
        images={name: embedded(image) for name, image in plots.items()},
        warnings=provenance.data.warnings if provenance.data else [],
        facts=_facts(provenance),
        config=config,
    )
    return Page(html, plots)


def _plot(run: RunDir, section: Section) -> bytes:
    file = run.plots / f"{section.name}.png"
    return file.read_bytes() if section.is_drawn else png(section.charts)


def _curves(run: RunDir, result: StoredResult, config: dict[str, Any]) -> list[Section]:
    if is_module(config.get("model")):
        return module_curves(run, result)
    monitored = config.get("monitor", {}).get("metric")
    return learning_curves(run, result.training if result.model else None, monitored)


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
    if (made := provenance.derivation) and made.sources:
        names = ", ".join(source.name for source in made.sources)
        facts["Made from"] = f"{names}, by trainshed {made.verb}"
    if (data := provenance.data) and data.summary:
        facts["Data"] = ", ".join(
            f"{name.replace('_', ' ')} {f'{value:,}' if isinstance(value, int) else value}"
            for name, value in data.summary.items()
        )
    if data and data.fingerprint:
        facts["Fingerprint"] = data.fingerprint
    if provenance.attempts:
        last = provenance.attempts[-1]
        facts["Commit"] = "; ".join(map(_commit, last.all_code))
        facts["Packages"] = ", ".join(f"{name} {each}" for name, each in last.packages.items())
    for number, attempt in list(enumerate(provenance.attempts, 1))[-5:]:
        keys = ("requested", "actual", "devices", "threads", "precision", "batch_size")
        used = (f"{k.replace('_', ' ')} {v}" for k, v in attempt.hardware.items() if k in keys)
        started = f"{attempt.started:%Y-%m-%d %H:%M %Z}"
        facts[f"Attempt {number}"] = f"{started}: {', '.join(used)}".removesuffix(": ")
    return facts


def _commit(code: Code) -> str:
    if not (code.commit or code.repository):
        return "not in git"
    name = f" of {Path(code.repository).name}" if code.repository else ""
    changed = ", with uncommitted changes (in provenance.json)" if code.has_changes else ""
    return f"{code.commit or 'none yet'}{name}{changed}"
