"""A forecaster opened from its model folder. Folders name this class, so it must not move."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from trainshed.config.validation import validate
from trainshed.contract.saved_model import SavedModel
from trainshed.market.panel import Panel
from trainshed.runs.lineage import Lineage
from trainshed.runs.model_folder import MANIFEST
from trainshed.workloads.exporting import export_onnx
from trainshed.workloads.forecasting.forecasts import origins_of
from trainshed.workloads.forecasting.network import Forecaster, Inputs, Sizes
from trainshed.workloads.loading import Folder, PathLike
from trainshed.workloads.networks import WEIGHTS, restored
from trainshed.workloads.new_data import Reader

_STEPS_A_BATCH = 8192  # windows times their length, which is what a network's memory grows with


class Details(BaseModel):
    """A forecaster's part of model.json."""

    network: str
    code: str | None  # a digest of the file that defines a user's network
    settings: dict[str, Any]
    sizes: Sizes
    quantiles: list[float]
    source: str
    intervals: list[int | None]
    preprocessing: dict[str, Any]
    seen: Lineage = [None]


@dataclass(frozen=True)
class Batch:
    """The steps before and after the network, which any runtime may stand between."""

    panel: Panel
    rows: NDArray[np.int64]
    quantiles: list[float]

    @property
    def inputs(self) -> dict[str, NDArray[Any]]:
        windows = self.panel.windows(self.rows)
        return {name: getattr(windows, name) for name in Inputs._fields}

    def forecasts(self, output: ArrayLike) -> pl.DataFrame:
        """The network's output as the rows of `predict`."""
        panel, each = self.panel, self.rows.repeat(self.panel.horizon)
        values = panel.unscale(self.rows, np.asarray(output)).reshape(len(each), -1)
        levels = {f"q{level}": values[:, i] for i, level in enumerate(self.quantiles)}
        columns = {
            **origins_of(panel, each).to_dict(),
            "horizon": np.tile(np.arange(1, panel.horizon + 1), len(self.rows)),
            "actual": pl.Series(panel.actual(self.rows).ravel(), nan_to_null=True),
            **levels,
        }
        if (closes := closes_of(panel)) is not None:
            columns["close"] = close = closes[each]
            columns |= {f"price_{name}": close * np.exp(level) for name, level in levels.items()}
        return pl.DataFrame(columns)


class TrainedForecaster(SavedModel):
    reads_text = True

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        details = validate(
            Details, folder.manifest.revealed(), f"{folder.path / MANIFEST}: details"
        )
        self._reader = Reader.of(folder, details.source, details.preprocessing, details.intervals)
        kind = folder.subclass(details.network, Forecaster)
        config = validate(kind.Config, details.settings, "model")
        self._details = details
        self.network = restored(folder, kind, details.code, config, details.sizes)

    def batches(
        self, data: Any, *, newest: bool = False, symbol: str = "", encoding: str = ""
    ) -> Iterator[Batch]:
        """The windows that `predict` feeds to the network, for use with the ONNX export."""
        panel, rows = self._reader.read(data, newest=newest, symbol=symbol, encoding=encoding)
        size = max(1, _STEPS_A_BATCH // (panel.context + panel.horizon))
        for start in range(0, len(rows), size):
            yield Batch(panel, rows[start : start + size], self._details.quantiles)

    def _parts(self, data: Any, **options: Any) -> Iterator[pl.DataFrame]:
        for batch in self.batches(data, **options):
            with torch.no_grad():
                output = self.network(Inputs(*map(torch.from_numpy, batch.inputs.values())))
            yield batch.forecasts(output.numpy())

    def export(self, path: PathLike) -> float:
        details, names = self._details, ("symbols", "observed_names", "known_names", "static_names")
        facts = {name: self.folder.manifest.details["preprocessing"][name] for name in names}
        facts |= {"quantiles": details.quantiles, "weights": self.folder.manifest.files[WEIGHTS]}
        example = partial(_random_inputs, details.sizes)
        return export_onnx(self.network, example, "quantiles", facts, Path(path))


def closes_of(panel: Panel) -> NDArray[Any] | None:
    """The prices that forecast returns start from; other targets have none."""
    return panel.close if panel.target == "return" else None


def _random_inputs(sizes: Sizes, batch: int) -> Inputs:
    """Real inputs have about unit variance, and now and then a weekend between two rows."""
    source = torch.Generator().manual_seed(batch)
    normal = partial(torch.randn, batch, generator=source)
    return Inputs(
        observed=normal(sizes.context, sizes.observed),
        known=normal(sizes.context + sizes.horizon, sizes.known),
        categories=torch.stack(
            [torch.randint(count, (batch,), generator=source) for count in sizes.categories], 1
        ),
        static_reals=normal(sizes.static_reals),
        elapsed=torch.where(normal(sizes.context) > 2, 49.0, 1.0),
    )
