"""report.html: one self-contained page, drawn from a run directory."""

import html
from typing import Any, NamedTuple

from trainshed.report.summary import summary_table
from trainshed.runs.directory import RunDir
from trainshed.runs.files import write_atomically


class Page(NamedTuple):
    html: str


def render(run: RunDir, result: dict[str, Any] | None) -> Page:
    """Without a result, the page shows how training has gone so far."""
    log = run.training_log.read_text() if run.training_log.exists() else ""
    table = summary_table(result) if result else ""
    return Page(f"<!doctype html><meta charset=utf-8><pre>{html.escape(table)}\n\n{log}</pre>")


def write_report(run: RunDir, result: dict[str, Any]) -> None:
    write_atomically(run.report, render(run, result).html)
