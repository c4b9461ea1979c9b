"""A fixed trading rule over a return forecast, so that forecasters meet agents in one backtest."""

from dataclasses import replace

import numpy as np
import polars as pl

from trainshed.engine.job import Result
from trainshed.market.backtest.ledger import FLAT, POSITIONS, Ledger, follow
from trainshed.market.backtest.performance import sharpe_of
from trainshed.market.backtest.tape import Tape
from trainshed.market.timeline import Floats
from trainshed.report.backtest import verdict
from trainshed.report.backtest.sections import LEGEND, comparison, sections
from trainshed.report.content import Section, read_sections, write_sections
from trainshed.runs.directory import RunDir
from trainshed.workloads.forecasting.forecasts import MEDIAN, Forecasts

_RULE = (
    "The rule takes a side when the median return over the horizon would pay for getting in and "
    "out, and keeps it until the median changes sign. Nothing in it is fitted."
)


def traded(tape: Tape, origins: pl.DataFrame, quantiles: Floats) -> Ledger:
    """It is flat where there is no forecast, as on the last bars of the data."""
    medians = origins.with_columns(median=quantiles[:, -1, MEDIAN])
    steps = tape.steps.join(medians, ["symbol", "time"], how="left", maintain_order="left")
    expected = np.expm1(steps["median"].fill_null(0).to_numpy())[:, None]
    side = np.sign(expected).astype(np.int64)
    # A step's own fee depends on the next open, which is not known when it decides.
    fee = np.where(tape.first, tape["fee"], tape.before(tape["fee"]))
    worth_it = (np.abs(expected) > 2 * fee[:, None]) | (side == POSITIONS)
    return Ledger(tape, follow(FLAT + side * worth_it, tape.first))


def with_backtest(result: Result, run: RunDir, model: str, made: Forecasts, tape: Tape) -> Result:
    """Also writes the backtest's files, and adds its sections to the report."""
    test = verdict.Backtest(f"trading on {model}", traded(tape, made.origins, made.model))
    test.ledger.write(run.path)
    said, notes = verdict.sentence(test), verdict.notes(test)
    said = said[0].upper() + said[1:]
    text = " ".join([_RULE, *notes, LEGEND])
    overview = Section(name="backtest", title="Backtest", text=text, table=comparison(test))
    write_sections(run, [*read_sections(run), overview, *sections(test)])
    theirs = {
        name: metrics | _headline(traded(tape, made.origins, made.baselines[name]))
        for name, metrics in result.baselines.items()
    }
    backtest = {"outcome": test.outcome, "verdict": said, "notes": notes}
    details = {
        "notes": [*result.details["notes"], said],
        "backtest": backtest | {"metrics": test.ours, "baselines": test.theirs},
    }
    metrics = result.metrics | _headline(test.ledger)
    return replace(result, metrics=metrics, baselines=theirs, details=result.details | details)


def _headline(ledger: Ledger) -> dict[str, float]:
    return {"test/sharpe": sharpe_of(ledger), "test/net_return": ledger.total(ledger.net)}
