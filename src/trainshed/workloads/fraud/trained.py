"""A fraud model opened from its model folder. Folders name this class, so it must not move."""

import logging
import re
from collections.abc import Iterator
from typing import Any

import polars as pl
from pydantic import BaseModel

from trainshed.config.validation import validate
from trainshed.errors import UserError
from trainshed.market.timeline import DAY, zone_of
from trainshed.runs.lineage import Lineage
from trainshed.runs.model_folder import MANIFEST
from trainshed.tables.cards import hide_cards
from trainshed.workloads.fraud.cards import mask_columns, mask_users
from trainshed.workloads.fraud.columns import Columns, require
from trainshed.workloads.fraud.features import Encoding, Features
from trainshed.workloads.fraud.graph import Graph
from trainshed.workloads.fraud.ledger import Ledger, reach
from trainshed.workloads.fraud.model import Gnn, require_extra
from trainshed.workloads.fraud.reading import (
    READ_OPTIONS,
    in_order,
    party_key,
    table_of,
    transactions,
)
from trainshed.workloads.loading import Folder, TrainedModel
from trainshed.workloads.networks import restored

logger = logging.getLogger(__name__)

TREES_FILE, HISTORY_FILE = "trees.ubj", "history.parquet"
_TIME = pl.col("time").to_physical()


class Details(BaseModel):
    """A fraud model's part of model.json."""

    gnn: Gnn
    columns: Columns
    encoding: Encoding
    delay: int  # of the labels, in nanoseconds
    threshold: float
    dropped: tuple[int, int] | None = None  # times whose history the folder does not hold in full
    synthetic: bool
    seen: Lineage = [None]  # the dates that it and its ancestors learnt from
    masked: bool = False  # whether its users are digests of card numbers
    masked_columns: list[str] = []  # the others in which card numbers were masked


class TrainedFraudModel(TrainedModel):
    reads_text = True

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        require_extra()  # and only then the imports that need it
        from trainshed.workloads.fraud.network import Embedder
        from trainshed.workloads.fraud.trees import booster_from

        where = f"{folder.path / MANIFEST}: details"
        self._details = details = validate(Details, folder.manifest.revealed(), where)
        self.threshold = details.threshold
        self.network = restored(folder, Embedder, None, details.gnn)
        self.booster = booster_from(folder.content(TREES_FILE))
        self.history = pl.read_parquet(folder.content(HISTORY_FILE))
        if details.synthetic:
            logger.warning("This model was trained on the built-in synthetic sample.")

    def _parts(self, data: Any, **options: Any) -> Iterator[pl.DataFrame]:
        from trainshed.workloads.fraud.scoring import Scorer, parts

        details, new = self._details, self._read(data, options)
        given = new.select(pl.selectors.by_name("id", "user", "merchant", require_all=False))
        known_as = mask_users(new) if details.masked else new
        known_as = mask_columns(known_as, details.masked_columns)
        frame = _with_history(known_as, self.history, reach(details.delay))
        self._warn_of_gaps(new)
        ledger = Ledger.of(frame, details.delay)
        features = Features.of(frame, ledger, details.encoding)
        graph = Graph(ledger, features, details.gnn.n_hops, details.gnn.fan_out)
        scorer = Scorer(self.network, self.booster, graph, features)
        outputs = [column.name for column in self.folder.manifest.outputs]
        as_given = frame["row"].arg_sort(nulls_last=True).to_numpy()[: len(new)].astype(int)
        given, done = given[new["row"].arg_sort()], 0  # the caller gets its own names back
        for rows in parts(as_given):
            part = frame[rows].with_columns(given.slice(done, len(rows)))
            done += len(rows)
            part = part.hstack(scorer.with_reasons(rows))
            part = part.with_columns(flagged=pl.col("score") >= self.threshold).select(outputs)
            yield part.filter("flagged") if options["only_flagged"] else part

    def _read(self, data: Any, options: dict[str, Any]) -> pl.DataFrame:
        """One day's file seldom shows whether the day or the month comes first."""
        told = {key: options[key] for key in READ_OPTIONS if options.get(key)}
        try:
            return self._transactions(
                data, validate(Columns, self._details.columns.model_dump() | told)
            )
        except UserError as error:  # here they are options, not keys under `data`
            message = re.sub(r"data\.(?=dayfirst=|decimal=)", "", str(error))
            raise UserError(hide_cards(message)) from None

    def _transactions(self, data: Any, trained: Columns) -> pl.DataFrame:
        table = table_of(data, trained, logger.warning)
        absent = [role for role in ("label", "id") if getattr(trained, role) not in table.columns]
        columns = trained.model_copy(update=dict.fromkeys(absent))
        require(columns, table)
        new = _on_the_clock_of(self.history, transactions(table, columns, logger.warning))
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


def _span(frame: pl.DataFrame) -> tuple[int, int]:
    return frame.select(first=_TIME.min(), last=_TIME.max()).row(0)


def _on_the_clock_of(history: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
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
    return in_order(pl.concat([merged, rest], how="diagonal").drop("key"))


def _keyed(frame: pl.DataFrame) -> pl.DataFrame:
    """Equal transactions are numbered, since a card may be charged twice."""
    parties = (party_key(role).fill_null("") for role in ("user", "merchant"))
    same = pl.struct("time", *parties, pl.col("amount").round(3))
    return frame.with_columns(
        key=pl.struct(same.alias("same"), nth=pl.int_range(pl.len()).over(same))
    )
