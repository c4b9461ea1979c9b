"""Writing a trained fraud model to its run's model folder; trained.py opens it."""

import io
from typing import Any

import numpy as np
import polars as pl

from trainshed.runs.directory import RunDir
from trainshed.runs.lineage import loaded
from trainshed.runs.model_folder import Column, write_folder
from trainshed.workloads.fraud.ledger import reach
from trainshed.workloads.fraud.scoring import REASONS, Scorer
from trainshed.workloads.fraud.source import Transactions
from trainshed.workloads.fraud.trained import HISTORY_FILE, TREES_FILE, Details, TrainedFraudModel
from trainshed.workloads.networks import WEIGHTS, weights_of

_TYPES = {"time": "time", "amount": "number", "features": "number"}


def save_model(
    run: RunDir, scorer: Scorer, data: Transactions, threshold: float, seen: list[Any]
) -> None:
    ledger, test_start = data.ledger, int(data.ledger.time[data.splits.test[0]])
    # Enough to score the test split again, and so all that comes after it.
    start = int(np.searchsorted(ledger.time, test_start - reach(ledger.delay)))
    details = Details(
        gnn=scorer.embedder.config,
        columns=data.columns,
        encoding=data.features.encoding,
        delay=ledger.delay,
        threshold=threshold,
        dropped=(int(ledger.time[0]), test_start) if start else None,
        synthetic=data.synthetic,
        seen=loaded(seen),
        masked=data.masked,
        masked_columns=data.masked_columns,
    )
    files = {
        WEIGHTS: weights_of(scorer.embedder),
        TREES_FILE: bytes(scorer.booster.save_raw("ubj")),
        HISTORY_FILE: as_parquet(data.frame[start:].drop("row", "id", strict=False)),
    }
    inputs = [
        Column(name=name, type=_TYPES.get(role, "text"), required=role not in ("label", "id"))
        for name, role in reversed(data.columns.inputs().items())
    ]
    write_folder(
        run,
        TrainedFraudModel,
        files,
        inputs=inputs,
        outputs=_outputs(with_id=data.columns.id is not None),
        options={"only_flagged": False, "dayfirst": "", "decimal": ""},
        details=details.model_dump(mode="json"),
    )


def as_parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


def _outputs(*, with_id: bool) -> list[Column]:
    types = {"row": "integer"} | ({"id": "text"} if with_id else {})
    types |= {"time": "time", "user": "text", "merchant": "text", "amount": "number"}
    types |= {"score": "number", "flagged": "boolean"}
    for number in range(1, REASONS + 1):
        types |= {f"feature_{number}": "text", f"contribution_{number}": "number"}
    optional = ("id", "user", "merchant")
    return [
        Column(name=name, type=kind, required=name not in optional) for name, kind in types.items()
    ]
