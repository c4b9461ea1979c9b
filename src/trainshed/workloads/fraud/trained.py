"""A fraud model's folder: saving and predicting. Folders name its class, so it must not move."""

import io
import logging
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from pydantic import Field

from trainshed.config.validation import validate
from trainshed.contract.evaluation import PreparedTest, Request
from trainshed.contract.saved_model import Folder, SavedModel
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.lineage import Lineage, loaded
from trainshed.runs.model_folder import Column, write_folder
from trainshed.tables.cards import hide_cards
from trainshed.tables.selection import NoWhereColumn
from trainshed.tables.timeline import DAY, zone_of
from trainshed.workloads.fraud.cards import mask_columns, mask_users
from trainshed.workloads.fraud.features import Features
from trainshed.workloads.fraud.ledger import TransactionLedger, history_needed
from trainshed.workloads.fraud.model import REASONS, Gnn, require_packages
from trainshed.workloads.fraud.reading import (
    READ_OPTIONS,
    ColumnRoles,
    parse_transactions,
    party_key,
    require_columns,
    sort_transactions,
)
from trainshed.workloads.fraud.sample import sample_frame
from trainshed.workloads.fraud.source import Preparation, Transactions
from trainshed.workloads.networks import WEIGHTS, load_network, weights_of

if TYPE_CHECKING:
    import xgboost

    from trainshed.workloads.fraud.network import Embedder
    from trainshed.workloads.fraud.trees import Scorer

logger = logging.getLogger(__name__)

TREES_FILE, HISTORY_FILE = "trees.ubj", "history.parquet"
_TIME = pl.col("time").to_physical()
_INPUT_TYPES = {"time": "time", "amount": "number", "features": "number"}


class StoredFraudModel(Preparation):
    """A fraud model's part of model.json."""

    gnn: Gnn
    threshold: float
    dropped: tuple[int, int] | None = None  # times whose history the folder does not hold in full
    seen: Lineage = Field([None])  # the dates that it and its ancestors learnt from


class TrainedFraudModel(SavedModel):
    reads_text = is_dated = True
    test_keys = (
        *(f"data.{key}" for key in ("path", *READ_OPTIONS, "alerts_per_day")),
        "init_seen_until",
    )

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        require_packages()  # and only then the imports that need it
        from trainshed.workloads.fraud.network import Embedder
        from trainshed.workloads.fraud.trees import booster_from

        self._details = details = folder.details(StoredFraudModel)
        self.threshold = details.threshold
        self.network = load_network(folder, Embedder, details.gnn)
        self.booster = booster_from(folder.content(TREES_FILE))
        self.history = pl.read_parquet(folder.content(HISTORY_FILE))
        if details.synthetic:
            logger.warning("This model was trained on the built-in synthetic sample.")

    def _parts(self, data: Any, **options: Any) -> Iterator[pl.DataFrame]:
        from trainshed.workloads.fraud.trees import row_batches

        new = self._read(data, {key: options[key] for key in READ_OPTIONS if options.get(key)})
        given = new.select(pl.selectors.by_name("id", "user", "merchant", require_all=False))
        frame, _, scorer = self._with_features(new)
        outputs = [column.name for column in self.folder.manifest.outputs]
        in_given_order = frame["row"].arg_sort(nulls_last=True).to_numpy()[: len(new)].astype(int)
        given, done = given[new["row"].arg_sort()], 0  # the caller gets its own names back
        for rows in row_batches(in_given_order):
            part = frame[rows].with_columns(given.slice(done, len(rows)))
            done += len(rows)
            part = part.hstack(scorer.with_reasons(rows))
            part = part.with_columns(flagged=pl.col("score") >= self.threshold).select(outputs)
            yield part.filter("flagged") if options["only_flagged"] else part

    def prepare_test(self, request: Request) -> PreparedTest:
        from trainshed.workloads.fraud.testing import prepare_test  # predict need not wait

        settings = request.config.data.settings
        told = {key: settings[key] for key in READ_OPTIONS if key in request.changed}
        new = self._read(settings["path"] or sample_frame(), told)
        return prepare_test(
            request, self._details, _span(self.history)[1], *self._with_features(new)
        )

    def _with_features(self, new: pl.DataFrame) -> tuple[pl.DataFrame, TransactionLedger, "Scorer"]:
        """New transactions among those of the history, which have no `row`."""
        from trainshed.workloads.fraud.network import Graph, embed
        from trainshed.workloads.fraud.trees import Scorer, TreeInputs

        details = self._details
        masked = mask_users(new) if details.masked else new
        masked = mask_columns(masked, details.masked_columns)
        frame = _with_history(masked, self.history, history_needed(details.delay))
        self._warn_of_gaps(new)
        ledger = TransactionLedger.of(frame, details.delay)
        features = Features.encode(frame, ledger, details.encoding)
        graph = Graph(ledger, features, details.gnn.n_hops, details.gnn.fan_out)
        inputs = TreeInputs(features, partial(embed, self.network, graph))
        return frame, ledger, Scorer(self.booster, inputs)

    def _read(self, data: Any, told: dict[str, Any]) -> pl.DataFrame:
        """Training's conventions apply, since one day's file seldom shows its own."""
        try:
            trained = validate(ColumnRoles, self._details.columns.model_dump() | told)
            table = trained.read(data, logger.warning)
            absent = [key for key in ("label", "id") if getattr(trained, key) not in table.columns]
            columns = trained.model_copy(update=dict.fromkeys(absent))
            require_columns(columns, table)
            new = _in_zone_of(self.history, _parse_new(table, columns))
        except UserError as error:  # here they are options, not keys under `data`
            message = re.sub(r"data\.(?=dayfirst=|decimal=)", "", str(error))
            raise UserError(hide_cards(message)) from None
        return new.with_columns(id=pl.lit(None, pl.String)) if "id" in absent else new

    def _warn_of_gaps(self, new: pl.DataFrame) -> None:
        details, history = self._details, self.history
        (first, last), (_, end) = _span(new), _span(history)
        resumes = new.select(_TIME.filter(end < _TIME).min()).item() or end
        labelled = (each.filter(pl.col("label").is_not_null()) for each in (history, new))
        labels_end = max(_span(each)[1] for each in labelled if len(each))
        if details.dropped and details.dropped[0] < first < details.dropped[1]:
            logger.warning(
                "The model keeps the history that its test split and later days need. Earlier "
                "transactions see less of it than they did in training."
            )
        if resumes - end > DAY:
            logger.warning(
                "The model's history ends %.0f days before these transactions. Put those in "
                "between into the file too, or users and merchants look idler than they were.",
                (resumes - end) / DAY,
            )
        if last - details.delay - labels_end > DAY:
            logger.warning(
                "The newest label is %.0f days older than the newest transaction, but the model "
                "expects them after %g. Put those known since into the column %s.",
                (last - labels_end) / DAY,
                details.delay / DAY,
                details.columns.label,
            )


def _parse_new(table: pl.DataFrame, columns: ColumnRoles) -> pl.DataFrame:
    try:
        return parse_transactions(table, columns, logger.warning)
    except NoWhereColumn as error:
        return _parse_new(table, columns.model_copy(update={"where": error.rest}))


def _span(frame: pl.DataFrame) -> tuple[int, int]:
    return frame.select(first=_TIME.min(), last=_TIME.max()).row(0)


def _in_zone_of(history: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    ours, theirs = zone_of(history["time"]), zone_of(new["time"])
    if bool(ours) != bool(theirs):
        trained, now = ("had", "has none") if ours else ("had no", "has one")
        raise UserError(
            f"The times in training {trained} offset from UTC, and this data {now}. "
            "Write them as they were in training."
        )
    return new.with_columns(pl.col("time").dt.convert_time_zone(ours)) if ours else new


def _with_history(new: pl.DataFrame, history: pl.DataFrame, span: int) -> pl.DataFrame:
    """A transaction that the history holds too counts once, with the newer label if it has one."""
    first, last = _span(new)
    old = _keyed(history.filter(_TIME.is_between(first - span, last)))
    new = _keyed(new)
    both = new.join(old.select("key", kept="label"), "key", "left", maintain_order="left")
    merged = both.with_columns(label=pl.coalesce("label", "kept")).drop("kept")
    rest = old.join(new, "key", "anti", maintain_order="left")
    return sort_transactions(pl.concat([merged, rest], how="diagonal").drop("key"))


def _keyed(frame: pl.DataFrame) -> pl.DataFrame:
    """Equal transactions are numbered, since a card may be charged twice."""
    parties = (party_key(role).fill_null("") for role in ("user", "merchant"))
    same = pl.struct("time", *parties, pl.col("amount").round(3))
    return frame.with_columns(
        key=pl.struct(same.alias("same"), nth=pl.int_range(pl.len()).over(same))
    )


def save_model(
    run: RunDir,
    embedder: "Embedder",
    booster: "xgboost.Booster",
    data: Transactions,
    threshold: float,
    seen: list[Any],
) -> None:
    ledger, test_start = data.ledger, int(data.ledger.time[data.splits.test[0]])
    # The folder keeps enough history to score the test split again, and all later days.
    start = int(np.searchsorted(ledger.time, test_start - history_needed(ledger.delay)))
    details = StoredFraudModel(
        **dict(data.preparation),
        gnn=embedder.config,
        threshold=threshold,
        dropped=(int(ledger.time[0]), test_start) if start else None,
        seen=loaded(seen),
    )
    data.frame[start:].drop("row", "id", strict=False).write_parquet(history := io.BytesIO())
    files = {
        WEIGHTS: weights_of(embedder),
        TREES_FILE: bytes(booster.save_raw("ubj")),
        HISTORY_FILE: history.getvalue(),
    }
    inputs = [
        Column(name=name, type=_INPUT_TYPES.get(role, "text"), required=role not in ("label", "id"))
        for name, role in reversed(details.columns.inputs().items())
    ]
    write_folder(
        run,
        TrainedFraudModel,
        files,
        inputs=inputs,
        outputs=_outputs(with_id=details.columns.id is not None),
        options={"only_flagged": False, "dayfirst": "", "decimal": ""},
        details=details.model_dump(mode="json"),
    )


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
