"""The test split's forecasts, the model's and the baselines', and their two Parquet files."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from trainshed.files.atomic import write_atomically
from trainshed.market.panel import Panel
from trainshed.market.timeline import Floats, Ints, Mask
from trainshed.runs.directory import RunDir

QUANTILES = (0.1, 0.5, 0.9)
MEDIAN = len(QUANTILES) // 2
COLUMNS = [f"q{level}" for level in QUANTILES]


@dataclass(frozen=True)
class Forecasts:
    """Everyone's quantiles [windows, horizon, quantiles] for the same windows."""

    origins: pl.DataFrame  # symbol and time of each window, by symbol and then by time
    actual: Floats  # [windows, horizon]
    model: Floats
    baselines: dict[str, Floats]

    @property
    def horizon(self) -> int:
        return int(self.actual.shape[1])

    @cached_property
    def symbols(self) -> list[str]:
        return self.origins["symbol"].unique(maintain_order=True).to_list()

    @cached_property
    def symbol(self) -> Ints:
        """Each window's index into `symbols`."""
        return self.origins["symbol"].rle_id().to_numpy().astype(np.int64)

    @cached_property
    def times(self) -> pl.Series:
        return self.origins["time"].unique().sort()

    @cached_property
    def time(self) -> Ints:
        """Each window's index into `times`."""
        return self.origins["time"].rank("dense").to_numpy().astype(np.int64) - 1

    def only(self, windows: Mask) -> Self:
        theirs = {name: each[windows] for name, each in self.baselines.items()}
        return type(self)(
            self.origins.filter(windows), self.actual[windows], self.model[windows], theirs
        )

    def by_time(self, values: Floats) -> Floats:
        """Values [windows, horizon], summed for each of `times`."""
        return np.bincount(self.time, values.sum(axis=1)).astype(np.float64)

    def write(self, run: RunDir) -> None:
        windows = len(self.actual)
        ours = self.origins[np.arange(windows).repeat(self.horizon)].with_columns(
            horizon=np.tile(np.arange(1, self.horizon + 1), windows),
            actual=self.actual.ravel(),
            **_columns(self.model),
        )
        write_table(ours, run.predictions)
        theirs: dict[str, Floats] = {}
        for name, quantiles in self.baselines.items():
            theirs |= _columns(quantiles, f"{name}/")
        write_table(pl.DataFrame(theirs), run.baselines)

    @classmethod
    def read(cls, runs: Sequence[RunDir]) -> Self:
        """The forecasts of runs whose test splits follow each other, with the shared baselines."""
        tables = [
            pl.read_parquet(run.predictions, glob=False).hstack(
                pl.read_parquet(run.baselines, glob=False)
            )
            for run in runs
        ]
        shared = [name for name in tables[0].columns if all(name in table for table in tables)]
        table = pl.concat([table[shared] for table in tables], how="vertical_relaxed")
        table = table.sort("symbol", "time", "horizon")
        horizon = table["horizon"].n_unique()

        def quantiles(prefix: str) -> Floats:
            columns = table.select(prefix + column for column in COLUMNS)
            return columns.to_numpy(order="c").reshape(-1, horizon, len(QUANTILES))

        names = dict.fromkeys(column.partition("/")[0] for column in shared if "/" in column)
        return cls(
            table.select("symbol", "time").gather_every(horizon),
            table["actual"].to_numpy().reshape(-1, horizon),
            quantiles(""),
            {name: quantiles(f"{name}/") for name in names},
        )


def origins_of(panel: Panel, rows: Ints) -> pl.DataFrame:
    """Symbol and time. The time of a table without dates is its step, a whole number."""
    symbols = pl.Series("symbol", panel.symbols).gather(panel.symbol[rows])
    times = panel.stamps(rows)
    return pl.DataFrame([symbols, times if panel.dated else times.dt.epoch("s")])


def _columns(quantiles: Floats, prefix: str = "") -> dict[str, Floats]:
    return {prefix + name: quantiles[..., i].ravel() for i, name in enumerate(COLUMNS)}


def write_table(table: pl.DataFrame, path: Path) -> None:
    table.write_parquet(content := io.BytesIO())
    write_atomically(path, content.getvalue())
