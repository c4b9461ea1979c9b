"""How well a forecast of returns ranks the symbols: IC, ICIR, and returns by quantile."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from trainshed.evaluation.results import Metrics
from trainshed.report.content import Bars, Line, Lines, Section
from trainshed.report.text import metric_table
from trainshed.tables.arrays import Floats, Mask
from trainshed.workloads.forecasting.forecasts import LEAST_SYMBOLS_TO_RANK, Forecasts

METRICS = ("ic", "rank_ic", "icir", "rank_icir")
SECTIONS = ("ic", "quantiles")
_GROUPS = 5
_MOST_POINTS, _MOST_ROWS = 400, 8


@dataclass(frozen=True)
class Ranking:
    """At each time with enough symbols, of the median against the outcome."""

    times: pl.Series
    ic: Floats  # [times, horizon]: Pearson's correlation across the symbols
    rank_ic: Floats  # Spearman's
    by_quantile: Floats  # [groups]: the mean return over the horizon, less that of all symbols

    @classmethod
    def of(cls, forecasts: Forecasts) -> Self | None:
        counts = np.bincount(forecasts.time)
        if not (enough := counts >= LEAST_SYMBOLS_TO_RANK).any():
            return None
        windows = enough[forecasts.time]
        steps = [_table(forecasts, step, windows) for step in range(forecasts.horizon)]
        ic, rank_ic = np.stack([_correlations(table) for table in steps], axis=-1)
        return cls(forecasts.times.filter(enough), ic, rank_ic, _by_quantile(steps[-1]))

    def figures(self, step: int | None = None) -> Metrics:
        """Of one step ahead, or of the mean over all. An ICIR is a mean over its deviation."""
        steps = slice(None) if step is None else slice(step, step + 1)
        series = [each[:, steps].mean(axis=1) for each in (self.ic, self.rank_ic)]
        ratios = [each.mean() / each.std(ddof=1) if np.ptp(each) else 0 for each in series]
        return dict(zip(METRICS, map(float, [*np.mean(series, axis=1), *ratios]), strict=True))

    def sections(self) -> list[Section]:
        return [self._correlations(), self._quantiles()]

    def _correlations(self) -> Section:
        horizon, shown = self.ic.shape[1], _thinned(len(self.times), _MOST_POINTS)

        def lines(ic: Floats, rank_ic: Floats) -> list[Line]:
            return [
                Line(label="rank IC", y=rank_ic.tolist(), role="model"),
                Line(label="IC", y=ic.tolist()),
            ]

        both, times = (self.ic, self.rank_ic), self.times.gather(shown)
        x = times.dt.replace_time_zone(None) if times.dtype.is_temporal() else times
        totals = lines(*(each.mean(axis=1).cumsum()[shown] for each in both))
        charts = [Lines(title="Summed over time", x=x.to_list(), lines=totals, level=0)]
        if horizon > 1:
            steps, means = list(range(1, horizon + 1)), lines(*(x.mean(axis=0) for x in both))
            charts.append(
                Lines(title="By horizon", x=steps, x_label="steps ahead", lines=means, level=0)
            )
        rows = [(str(step + 1), self.figures(step)) for step in _thinned(horizon, _MOST_ROWS)]
        text = (
            "The correlation of the median forecast with the return, across the symbols at each "
            "time. ICIR is its mean over its standard deviation, not annualised. A steady skill "
            "makes the sum a straight line."
        )
        table = metric_table("steps ahead", rows, METRICS)
        title = "Information coefficient"
        return Section(name=SECTIONS[0], title=title, text=text, charts=charts, table=table)

    def _quantiles(self) -> Section:
        labels = ["highest fifth", "second", "middle", "fourth", "lowest fifth"]
        values = [None if np.isnan(each) else each for each in self.by_quantile[::-1].tolist()]
        title = "Mean return over the horizon, less that of all symbols"
        text = (
            "The symbols are sorted by their forecasts at each time. These returns start at the "
            "close that was seen and pay no costs, so they are more than a strategy can earn."
        )
        chart = Bars(title=title, labels=labels, values=values, percent=True)
        title = "Returns by quantile of the forecast"
        return Section(name=SECTIONS[1], title=title, text=text, charts=[chart])


def _table(forecasts: Forecasts, step: int, windows: Mask) -> pl.DataFrame:
    median, actual = forecasts.model[:, step, forecasts.quantiles.median], forecasts.actual[:, step]
    table = pl.DataFrame({"time": forecasts.time, "median": median, "actual": actual})
    return table.cast({"median": pl.Float64, "actual": pl.Float64}).filter(windows)


def _correlations(table: pl.DataFrame) -> Floats:
    """[2, times]. A forecast that is the same for every symbol ranks nothing: it counts as 0."""
    varies = pl.col("median").min() < pl.col("median").max()
    both = [pl.corr("median", "actual"), pl.corr("median", "actual", method="spearman")]
    named = (pl.when(varies).then(each).alias(str(index)) for index, each in enumerate(both))
    found = table.group_by("time").agg(named).sort("time").drop("time")
    return found.fill_nan(0).fill_null(0).to_numpy().T


def _by_quantile(table: pl.DataFrame) -> Floats:
    """Equal forecasts share a group."""
    group = ((pl.col("median").rank() - 0.5) * _GROUPS / pl.len()).floor().cast(pl.Int64)
    simple = pl.col("actual").exp() - 1
    placed = table.select(
        "time", group=group.over("time"), gain=simple - simple.mean().over("time")
    )
    means = placed.group_by("time", "group").mean().group_by("group").agg(pl.mean("gain"))
    found = np.full(_GROUPS, np.nan)
    found[means["group"].to_numpy()] = means["gain"].to_numpy()
    return found


def _thinned(count: int, most: int) -> list[int]:
    return sorted({round(each) for each in np.linspace(0, count - 1, most).tolist()})
