"""A fixed trading rule over a return forecast, so that forecasters meet agents in one backtest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from trainshed.contract.result import Details, Result
from trainshed.market.backtest.ledger import FLAT, POSITIONS, Ledger
from trainshed.market.backtest.tape import Tape
from trainshed.market.backtest.verdict import Backtest, caveats, notes, sentence
from trainshed.report.backtest import overview, sections
from trainshed.report.content import read_sections, write_sections
from trainshed.runs.directory import RunDir
from trainshed.tables.arrays import Floats
from trainshed.tables.frames import write_parquet
from trainshed.workloads.forecasting.baselines import NAMES
from trainshed.workloads.forecasting.forecasts import Forecasts

_RULE = (
    "The rule takes a side when the median return over the horizon would pay for getting in and "
    "out, and keeps it until the median changes sign. Nothing in it is fitted."
)
_OURS = "model"


@dataclass(frozen=True)
class Signals:
    """Everyone's median return over the horizon, at each step of a tape.

    Scored windows will not do: they end a horizon before their series does, so a rule that traded
    only those would be out of every stock just before it is delisted.
    """

    tape: Tape
    table: pl.DataFrame  # symbol, time, and a column for the model and for each baseline

    @classmethod
    def read(cls, runs: Sequence[RunDir]) -> Self:
        """Of runs whose test splits follow each other."""
        tables = pl.concat(map(_stored, runs), how="diagonal_relaxed")
        return cls(Tape.read([run.tape for run in runs]), tables.sort("symbol", "time"))

    def traded(self, name: str = _OURS) -> Ledger:
        steps = self.tape.steps.select("symbol", "time")
        steps = steps.join(self.table, ["symbol", "time"], how="left", maintain_order="left")
        return traded(self.tape, steps[name].to_numpy())


def medians(
    origins: pl.DataFrame, ours: Floats, theirs: dict[str, Floats], median: int
) -> pl.DataFrame:
    """The table of `Signals`, from quantiles [origins, horizon, quantiles]."""
    everyone = {_OURS: ours} | theirs
    return origins.with_columns(**{name: q[:, -1, median] for name, q in everyone.items()})


def _stored(run: RunDir) -> pl.DataFrame:
    if run.signals.exists():
        return pl.read_parquet(run.signals, glob=False)
    made = Forecasts.read([run])  # a fold in format 1 has no signals.parquet
    return medians(made.origins, made.model, made.baselines, made.quantiles.median)


def traded(tape: Tape, expected: Floats) -> Ledger:
    """`expected` has a log return for each step. Where it is NaN, the position stays."""
    expected = np.expm1(expected)[:, None]
    side = np.sign(expected)
    worth_it = (np.abs(expected) > 2 * tape["fee_seen"][:, None]) | (side == POSITIONS)
    wanted = np.where(np.isnan(expected), POSITIONS, np.where(worth_it, side, 0))
    return Ledger.following(tape, FLAT + wanted.astype(np.int64))


def with_backtest(result: Result, run: RunDir, model: str, signals: Signals) -> Result:
    """Also writes the backtest's files, and adds its sections to the report."""
    rivals = {name: signals.traded(name) for name in result.baselines}
    named = {f"trading on {NAMES[name]}": ledger for name, ledger in rivals.items()}
    test = Backtest(f"trading on {model}", signals.traded(), rivals=named)
    test.ledger.write(run.path)
    write_parquet(run.signals, signals.table)
    said = sentence(test)
    said = said[0].upper() + said[1:]
    write_sections(run, [*read_sections(run), overview(test, _RULE), *sections(test)])
    theirs = {name: result.baselines[name] | _headline(ledger) for name, ledger in rivals.items()}
    backtest = {"outcome": test.outcome, "verdict": said, "notes": notes(test)}
    details: Details = {
        "notes": [*result.details["notes"], said, *caveats(test)],
        "backtest": backtest | {"metrics": test.ours, "baselines": test.theirs},
    }
    metrics = result.metrics | _headline(test.ledger)
    return replace(result, metrics=metrics, baselines=theirs, details=result.details | details)


def _headline(ledger: Ledger) -> dict[str, float]:
    return {"test/sharpe": ledger.sharpe, "test/net_return": ledger.net_return}
