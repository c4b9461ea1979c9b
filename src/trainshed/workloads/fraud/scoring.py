"""The trained network and trees, applied to transactions. Evaluation and `predict` share it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import xgboost

from trainshed.market.timeline import Floats, Ints
from trainshed.workloads.fraud.features import Features, shown
from trainshed.workloads.fraud.graph import Graph
from trainshed.workloads.fraud.network import Embedder, embed
from trainshed.workloads.fraud.trees import matrix

REASONS = 3
_ROWS_A_PART = 20_000


@dataclass(frozen=True)
class Scorer:
    embedder: Embedder
    booster: xgboost.Booster
    graph: Graph
    features: Features

    @property
    def names(self) -> list[str]:
        """Of the contributions."""
        return [*map(shown, self.features.encoding.names), "graph"]

    def scores(self, rows: Ints) -> Floats:
        return np.concatenate([self.booster.predict(self._matrix(part)) for part in parts(rows)])

    def explained(self, rows: Ints) -> tuple[Floats, Floats]:
        """Scores, and what each feature adds to their log odds along the trees' paths (Saabas)."""
        inputs, tabular = self._matrix(rows), len(self.features.encoding.names)
        each = self.booster.predict(inputs, pred_contribs=True, approx_contribs=True)
        graph = each[:, tabular:-1].sum(axis=1, keepdims=True)  # the last column is the base
        return self.booster.predict(inputs), np.hstack([each[:, :tabular], graph])

    def with_reasons(self, rows: Ints) -> pl.DataFrame:
        scores, contributions = self.explained(rows)
        largest = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, :REASONS]
        columns = {"score": pl.Series(scores, dtype=pl.Float64)}
        for number, places in enumerate(largest.T, 1):
            values = contributions[np.arange(len(rows)), places]
            columns[f"feature_{number}"] = pl.Series(self.names).gather(places)
            columns[f"contribution_{number}"] = pl.Series(values, dtype=pl.Float64)
        return pl.DataFrame(columns)

    def _matrix(self, rows: Ints) -> xgboost.DMatrix:
        values = np.hstack([self.features.values[rows], embed(self.embedder, self.graph, rows)])
        return matrix(values, len(self.features.encoding.levels))


def parts(rows: Ints) -> Iterator[Ints]:
    return (rows[start : start + _ROWS_A_PART] for start in range(0, len(rows), _ROWS_A_PART))
