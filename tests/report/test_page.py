import re
import subprocess
import sys
from dataclasses import asdict
from datetime import datetime

import matplotlib
import pytest

from trainshed.contract.result import Result, Training
from trainshed.report.charts import png
from trainshed.report.content import (
    Bars,
    Dots,
    Line,
    Lines,
    Section,
    Span,
    Spans,
    Table,
    write_sections,
)
from trainshed.report.curves import learning_curves
from trainshed.report.page import render, write_report
from trainshed.report.text import summary_table
from trainshed.runs.directory import RunDir
from trainshed.runs.metrics import append_row
from trainshed.runs.provenance import Data, Provenance
from trainshed.runs.status import Status

ODD = '<img src=x> "$a^{$" {{ 7 * 7 }} 株'
RESULT = {
    "model": "agent",
    "metrics": {"val/loss": 0.5, "test/sharpe": 1.25},
    "baselines": {"flat": {"test/sharpe": None}},
    "verdict": "No evidence of an edge.",
    "training": {"steps": 20, "epochs": 2, "best_step": 10, "best_epoch": 1, "ended_by": "epochs"},
}


@pytest.fixture
def run(tmp_path):
    run = RunDir(tmp_path)
    run.write_status(Status(name="trial", model="agent", state="running", step=20))
    run.config_file.write_text("seed: 0\n")
    for step, loss in ((10, 0.5), (20, 0.6)):
        append_row(run.metrics, 1, step, {"train/loss": 1 / step, "val/loss": loss})
    return run


def test_a_workload_without_sections_gets_a_self_contained_frame(run):
    write_report(run, RESULT)
    html = run.report.read_text()
    order = [RESULT["verdict"], ">1.25", "Learning curves", "Data warnings", "Provenance"]
    assert sorted(order, key=html.index) == order
    assert re.findall(r'(?:src|href)="(.{5})', html) == ["data:"]
    assert (run.plots / "learning_curves.png").read_bytes().startswith(b"\x89PNG")


def test_users_text_stays_text(run):
    chart = Bars(title=ODD, labels=[ODD], values=[1])
    table = Table(columns=[ODD], rows=[[ODD]])
    write_sections(run, [Section(name="odd", title=ODD, text=ODD, charts=[chart], table=table)])
    data = Data(fingerprint="f", summary={"target": ODD}, warnings=[ODD])
    run.write_provenance(Provenance(data=data))
    with matplotlib.rc_context({"text.usetex": True}):
        html = render(run, RESULT | {"model": ODD, "verdict": ODD}).html
    assert "<img src=x>" not in html
    assert html.count("&lt;img src=x&gt; &#34;$a^{$&#34; {{ 7 * 7 }} 株") == 9


def test_the_interim_page_shows_the_curves_and_the_error_without_the_runs_path(run):
    error = f"{run.path}/checkpoints is full; {run.path}-data is not."
    run.write_status(run.status().model_copy(update={"state": "failed", "error": error}))
    page = render(run, None)
    assert list(page.plots) == ["learning_curves"]
    assert f"<li>./checkpoints is full; {run.path}-data is not." in page.html


def test_a_run_that_has_logged_nothing_has_a_page(run):
    run.metrics.unlink()
    page = render(run, None)
    assert "No verdict yet" in page.html
    assert not page.plots


def test_curves_take_a_repeated_step_from_the_resume_and_ignore_the_final_scores(run):
    append_row(run.metrics, 2, 20, {"val/loss": 0.7})
    append_row(run.metrics, 2, 20, {"objective": 0.1, "val/loss": 0.5})
    _, validation = learning_curves(run, Training(**RESULT["training"]))[0].charts
    assert (list(validation.lines[0].y), validation.mark) == ([0.5, 0.7], 10)


def test_charts_with_one_point_or_none_are_drawn():
    now, line = datetime(2024, 1, 1), Line(label="a", y=[None])
    charts = [
        Lines(title="", x=[now], lines=[line]),
        Lines(title="", x=[now], lines=[line], gapless=True),
        Lines(title="", x=[1], lines=[]),
        Bars(title="", labels=["a"], values=[None]),
        Spans(spans=[Span(row="", label="a", start=now, end=now)]),
    ]
    assert png(charts).startswith(b"\x89PNG")


def test_a_logarithmic_axis_has_plain_numbers(monkeypatch):
    drawn = []
    monkeypatch.setattr("trainshed.report.charts._legend", drawn.append)
    png([Dots(title="", x=[2e-4, 7e-3], y=[1, 2], marked=[True, False])])
    labels = {label.get_text() for label in drawn[0].axes[0].get_xticklabels(which="both")}
    assert {"0.0003", "0.001", "0.003"} <= labels
    assert "$" not in "".join(labels)


def test_the_summary_fits_100_columns():
    metrics = {f"test/measure_{index}": -1.2345e-7 for index in range(12)}
    wide = {"model": "m" * 150, "metrics": metrics, "verdict": "word " * 60}
    lines = summary_table(RESULT | wide).splitlines()
    assert max(map(len, lines)) <= 100
    assert "-1.234e-07" in lines[1] or "-1.235e-07" in lines[1]
    assert lines[2].split()[:2] == ["flat", "-"]


def stored(**fields):
    return {"model": "frozen"} | asdict(Result(**fields))


def test_a_result_needs_no_baselines_training_objective_or_logged_rows(run):
    run.metrics.unlink()
    result = stored(metrics={"test/score": 0.25})
    write_report(run, result)
    html = run.report.read_text()
    assert ">Metrics<" in html and ">0.2500<" in html
    assert not any(words in html for words in ("Baselines", "Learning curves", 'class="verdict'))
    assert summary_table(result).split() == ["test", "split", "score", "frozen", "0.2500"]


def test_curves_need_no_record_of_the_fit(run):
    page = render(run, stored(verdict="It ran."))
    assert list(page.plots) == ["learning_curves"]
    assert "It ran." in page.html and "dashed line" not in page.html


def test_a_result_without_test_metrics_has_no_table(run):
    result = stored(metrics={"val/loss": 0.5}, verdict="It ran.", details={"notes": ["Once."]})
    assert "<table" not in render(run, result).html
    assert summary_table(result) == "It ran.\nOnce."
    assert summary_table(stored()) == ""


def test_the_report_loads_no_torch():
    code = "import sys, trainshed.report.page; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
