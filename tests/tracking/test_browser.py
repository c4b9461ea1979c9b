"""`trainshed ui` in Chromium, after a sweep."""

import csv
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.mlflow import answers, free_port
from tests.support.needs import require
from tests.support.panels import two_symbols
from tests.support.training import TINY, finish, started, wait_for
from trainshed.cli.main import run
from trainshed.runs.sweep_record import read_record
from trainshed.tracking.client import connect
from trainshed.tracking.ui import START
from trainshed.tracking.view import CURVES, save_view, view_of

pytestmark = pytest.mark.service
PATIENCE = 90_000  # in milliseconds; it only ends a test that is broken
# All but the chat panel's key: it opens by itself only on 127.0.0.1.
FORGET = "Object.keys(localStorage).forEach(k => /assistant/.test(k) || localStorage.removeItem(k))"
SWEEP = (
    "train -m model=cfc model.width=8,16 lr=0.001,0.01 epochs=5 trainer.limit_train_batches=2 "
    "hardware=cpu launcher.in_process=true"
)


@contextmanager
def ui(sweep):
    """Yields the server's root, and the address that the command prints."""
    root = f"http://127.0.0.1:{(port := free_port())}"
    with started("ui", sweep, "--no-browser", "--port", port) as process:
        try:
            yield root, next(line for line in process.stdout if root in line).split()[-1]
        finally:
            process.terminate()
            finish(process)
    wait_for(lambda: not answers(root))


@contextmanager
def page_of(root):
    """A laptop's window, which reaches nothing but that server."""
    require(chromium := shutil.which("chromium"), "chromium is not installed")
    expect.set_options(timeout=PATIENCE)
    # Chromium's own requests pass no route, so no name resolves either.
    options = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=options) as browser,
    ):
        context = browser.new_context(viewport={"width": 1440, "height": 800})
        context.set_default_timeout(PATIENCE)
        context.route(re.compile(rf"^(?!{re.escape(root)}/)"), lambda route: route.abort())
        yield context.new_page()


def cell(page, row, column):
    return page.locator(f'.ag-row[row-index="{row}"] [col-id="{column}"]')


def assert_the_winner_leads(page, best):
    for column, text in {
        "attributes.`Run Name`": re.compile(re.escape(best["name"]) + "$"),
        "tags.`sweep.winner`": "true",
        "metrics.`objective`": re.compile(re.escape(best["objective"][:10])),
        "tags.`test.outcome`": best["outcome"],
        "params.`lr`": best["lr"],
        "params.`model.width`": best["model.width"],
    }.items():
        expect(cell(page, 0, column)).to_have_text(text)
        expect(cell(page, 0, column)).to_be_in_viewport(ratio=0.99)


def assert_a_curve_leads(page):
    """A line, and not one dot. Plotly leaves out the points that lie on a straight stretch."""
    first = page.locator(".js-plotly-plot").first
    expect(first.locator("path.js-line").first).to_have_attribute("d", re.compile(r"M.+L"))
    expect(first).to_be_in_viewport(ratio=0.99)
    expect(page.get_by_text(CURVES).first).to_be_in_viewport()


def test_the_printed_address_shows_the_winner_first_and_then_curves(folder, tmp_path, quick_sweeps):
    two_symbols(150).write_csv(bars := tmp_path / "bars.csv")
    assert run([*SWEEP.split(), *TINY, f"data.path={bars}", f"run_dir={folder}"]) == 0
    with (folder / "leaderboard.csv").open() as file:
        trials = list(csv.DictReader(file))
    trials[0]["outcome"] = read_record(folder).outcome
    assert len(trials) == 4 and trials[0]["outcome"]
    assert trials == sorted(trials, key=lambda trial: float(trial["objective"]))

    with ui(folder) as (root, address), page_of(root) as page:
        page.goto(address)
        assert_the_winner_leads(page, trials[0])
        for row, trial in enumerate(trials):
            name = cell(page, row, "attributes.`Run Name`").get_by_text(trial["name"])
            expect(name).to_be_in_viewport(ratio=0.99)  # and so it is not cut short
            assert name.evaluate("name => name.scrollWidth <= name.clientWidth")
        expect(cell(page, 1, "tags.`sweep.winner`")).not_to_have_text("true")

        page.get_by_role("link", name=trials[0]["name"]).first.click()
        page.get_by_role("tab", name="Model metrics").click()
        assert_a_curve_leads(page)

        page.goto(root + START)  # what `trainshed ui` prints without a sweep
        assert_the_winner_leads(page, trials[0])
        page.goto(f"{root}/#/experiments")
        page.get_by_role("link", name="trainshed", exact=True).click()
        assert_the_winner_leads(page, trials[0])  # and not the page for GenAI traces
        page.locator('label:has(input[value="CHART"])').click()
        assert_a_curve_leads(page)

        # What a server that is not ours gets, in a browser that has never been there.
        page.evaluate(FORGET)
        page.goto("about:blank")
        page.goto(f"{root}/{save_view(connect(), view_of(connect(), None))}")
        assert_the_winner_leads(page, trials[0])
