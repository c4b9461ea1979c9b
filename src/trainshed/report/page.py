"""report.html: one self-contained page, drawn from a run directory."""

import base64
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from trainshed.files.atomic import write_atomically
from trainshed.report.charts import png
from trainshed.report.content import read_sections
from trainshed.report.curves import learning_curves
from trainshed.report.summary import comparison
from trainshed.runs.directory import RunDir
from trainshed.runs.provenance import Provenance
from trainshed.runs.repository import Code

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


def render(run: RunDir, result: dict[str, Any] | None) -> Page:
    """Without a result, the page shows how training has gone so far."""
    trained = result if result and result["model"] else None  # or else it only prepared data
    sections = learning_curves(run, trained["training"] if trained else None)
    sections += read_sections(run) if result else []
    plots = {section.name: png(section.charts) for section in sections if section.charts}
    provenance, details = run.provenance(), (result or {}).get("details", {})
    status = run.status()
    html = template("page.html.jinja", run.path).render(
        name=status.name,
        status=status,
        result=result,
        details=details,
        outcome=OUTCOMES.get(details.get("outcome"), "Verdict" if trained else "Result"),
        comparison=comparison(trained) if trained else None,
        sections=sections,
        images={name: embedded(image) for name, image in plots.items()},
        warnings=provenance.data.warnings if provenance.data else [],
        facts=_facts(provenance),
        config=run.config_file.read_text(encoding="utf-8"),
    )
    return Page(html, plots)


def write_report(run: RunDir, result: dict[str, Any]) -> None:
    page = render(run, result)
    for name, image in page.plots.items():
        write_atomically(run.plots / f"{name}.png", image)
    write_atomically(run.report, page.html)


def embedded(image: bytes) -> Markup:
    return Markup(base64.b64encode(image).decode())


def template(name: str, folder: Path | None = None) -> jinja2.Template:
    """The page will not hold the path of `folder`, its own."""
    own_path = re.compile(re.escape(str(folder.absolute())) + r"(?![\w-])") if folder else None
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=partial(_without, own_path) if own_path else None,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)


def _without(own_path: re.Pattern[str], value: Any) -> Any:
    """An error may quote the run's folder, which can be moved."""
    return own_path.sub(".", value) if type(value) is str else value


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
