"""A strategy over a return forecast, so that forecasters meet agents in one backtest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from trainshed.contract.result import Details, Result
from trainshed.evaluation.results import under
from trainshed.market.backtest.ledger import Ledger, excess
from trainshed.market.backtest.portfolio import Strategy
from trainshed.market.backtest.tape import Tape
from trainshed.market.backtest.verdict import Backtest, caveats, notes, sentence
from trainshed.report.backtest import overview, sections
from trainshed.report.content import read_sections, write_sections
from trainshed.runs.directory import RunDir
from trainshed.tables.arrays import Floats
from trainshed.tables.frames import write_parquet
from trainshed.workloads.forecasting.baselines import NAMES
from trainshed.workloads.forecasting.forecasts import Forecasts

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

    def write(self, run: RunDir) -> None:
        self.tape.write(run.tape)
        write_parquet(run.signals, self.table)

    def traded(self, strategy: Strategy, name: str = _OURS) -> Ledger:
        return strategy.trade(self.tape, self._by_step[name].to_numpy())

    @cached_property
    def _by_step(self) -> pl.DataFrame:
        steps = self.tape.steps.select("symbol", "time")
        return steps.join(self.table, ["symbol", "time"], how="left", maintain_order="left")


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


def judged(
    model: str, signals: Signals, strategy: Strategy, baselines: Iterable[str]
) -> tuple[Backtest, dict[str, dict[str, float]]]:
    """The model's backtest, and the headline figures of each baseline under the same strategy."""
    rivals = {name: signals.traded(strategy, name) for name in baselines}
    trading = "trading on" if strategy.is_threshold else f"trading {strategy.part.name} on"
    named = {f"{trading} {NAMES[name]}": ledger for name, ledger in rivals.items()}
    test = Backtest(f"{trading} {model}", signals.traded(strategy), rivals=named)
    return test, {name: _headline(ledger) for name, ledger in rivals.items()}


def verdict_of(test: Backtest) -> str:
    said = sentence(test)
    return said[0].upper() + said[1:]


def with_backtest(result: Result, run: RunDir, model: str, signals: Signals) -> Result:
    """By the run's strategy. Also writes the backtest's files, and adds to the report."""
    strategy = Strategy.of(run)
    test, rivals = judged(model, signals, strategy, result.baselines)
    signals.write(run)
    test.ledger.write_returns(run)
    write_sections(run, [*read_sections(run), overview(test, strategy.in_words), *sections(test)])
    theirs = {name: result.baselines[name] | figures for name, figures in rivals.items()}
    said = verdict_of(test)
    backtest = {"outcome": test.outcome, "verdict": said, "notes": notes(test)}
    details: Details = {
        "notes": [*result.details["notes"], said, *caveats(test)],
        "backtest": backtest | {"metrics": test.ours, "baselines": test.theirs},
    }
    metrics = result.metrics | _headline(test.ledger)
    return replace(result, metrics=metrics, baselines=theirs, details=result.details | details)


def validation_figures(ledger: Ledger) -> dict[str, float]:
    return {"val/net_return": ledger.net_return, "val/sharpe": ledger.sharpe}


def _headline(ledger: Ledger) -> dict[str, float]:
    return under(
        "test", {"sharpe": ledger.sharpe, "net_return": ledger.net_return} | excess(ledger)
    )
